# The images of `make image-ledger` and `make image-proxy`. The target `demo` is the backend of envoy/compose.yaml.

ARG RUST_IMAGE=rust:1.95.0-trixie
ARG BASE_IMAGE=gcr.io/distroless/cc-debian13:nonroot

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release -p ledger-service -p idempotency-proxy -p demo-orders

FROM ${BASE_IMAGE} AS demo
COPY --from=build /src/target/release/demo-orders /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/demo-orders", "--listen", "0.0.0.0:8081"]

FROM ${BASE_IMAGE} AS proxy
COPY --from=build /src/target/release/idempotency-proxy /usr/local/bin/
USER 65532:65532
WORKDIR /
ENV IDEMPOTENCY_PROXY_LISTEN=0.0.0.0:8080 IDEMPOTENCY_PROXY_ADMIN_LISTEN=0.0.0.0:7071
EXPOSE 8080 7071
ENTRYPOINT ["/usr/local/bin/idempotency-proxy"]

FROM ${BASE_IMAGE} AS ledger
COPY --from=build /src/target/release/idempotency-ledger /usr/local/bin/
USER 65532:65532
# Not writable, so the default SQLite store fails rather than keep records that end with the container.
WORKDIR /
ENV IDEMPOTENCY_LEDGER_LISTEN=0.0.0.0:7070 IDEMPOTENCY_LEDGER_ADMIN_LISTEN=0.0.0.0:7071
EXPOSE 7070 7071
ENTRYPOINT ["/usr/local/bin/idempotency-ledger"]
CMD ["serve"]
