# Two Envoys, idempotency-proxy, two ledgers, PostgreSQL and the demo backend. `make e2e` tests it. To try it:
#   export LEDGER_TOKEN=$(openssl rand -hex 32) OPERATOR_TOKEN=$(openssl rand -hex 32)
#   make filter && docker compose -f envoy/compose.yaml up --build
# The Envoys listen on ports 8080 and 8090 and the proxy on 8082, all only on loopback. PostgreSQL's port is not published, and its
# default password is for a demo. A POSTGRES_PASSWORD of your own goes into a URL, so keep to letters, digits and `-`.

x-locked-down: &locked-down
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-build: &build
  context: ..
  # Taken from the environment if set there. The Dockerfile has the defaults.
  args: [RUST_IMAGE, BASE_IMAGE]

x-envoy: &envoy
  <<: *locked-down
  image: ${ENVOY_IMAGE:-envoyproxy/envoy:v1.40.2}
  user: "101:101"
  working_dir: /idempotency
  entrypoint: [bash, envoy/compose/start]
  environment:
    LEDGER_TOKEN: ${LEDGER_TOKEN:?set it to a random secret}
  volumes:
    - ../dist:/idempotency/dist:ro
    - .:/idempotency/envoy:ro
  # Above the limit of envoy/drain.
  stop_grace_period: 90s
  depends_on: [ledger-a, ledger-b, backend]
  healthcheck:
    test: [CMD, bash, envoy/compose/healthy]
    interval: 2s
    retries: 60

x-ledger: &ledger
  <<: *locked-down
  build: { <<: *build, target: ledger }
  environment:
    # This PostgreSQL has no certificate, and is only on the stack's own network.
    IDEMPOTENCY_LEDGER_STORE: &store postgres://ledger:${POSTGRES_PASSWORD:-demo-password}@postgres/ledger?sslmode=disable
    IDEMPOTENCY_LEDGER_TOKEN: ${LEDGER_TOKEN:?set it to a random secret}
    IDEMPOTENCY_LEDGER_OPERATOR_TOKEN: ${OPERATOR_TOKEN:?set it to another random secret}
    # Long enough for Envoy's health check to fail first.
    IDEMPOTENCY_LEDGER_DRAIN_DELAY: 3s
  stop_grace_period: 25s
  depends_on:
    postgres: { condition: service_healthy }

services:
  envoy-a:
    <<: *envoy
    ports: ["127.0.0.1:${ENVOY_A_PORT-8080}:8080"]

  envoy-b:
    <<: *envoy
    ports: ["127.0.0.1:${ENVOY_B_PORT-8090}:8080"]

  # It has a ledger inside, on the same store.
  proxy:
    <<: *locked-down
    build: { <<: *build, target: proxy }
    command: ["--upstream=http://backend:8081"]
    environment:
      IDEMPOTENCY_LEDGER_STORE: *store
    ports: ["127.0.0.1:${PROXY_PORT-8082}:8080"]
    # Above `wait` and `forward.timeout`, so that a stop cuts off no call.
    stop_grace_period: 95s
    depends_on:
      postgres: { condition: service_healthy }
      backend: { condition: service_started }

  ledger-a:
    <<: *ledger
    ports: ["127.0.0.1:${LEDGER_ADMIN_PORT-7071}:7071"]

  ledger-b: *ledger

  backend:
    <<: *locked-down
    build: { <<: *build, target: demo }
    init: true

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17-trixie}
    environment:
      POSTGRES_USER: ledger
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-demo-password}
    volumes: ["records:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because the server that initialises the database listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=ledger]
      interval: 2s
      retries: 60

volumes:
  records:
