# Required: the proxies to protect, in the release's namespace. One of:
#
#   kind: sidecar
#   selector: { app: orders }                   the pods' labels
#   ports: [8080, { port: 9090, http2: true }]  the application's ports in the pod
#
#   kind: gateway
#   selector: { istio: ingress }
#   servers:                                    the pod's port, and the name in `istioctl proxy-config routes POD`
#     - { port: 80, routes: http.80 }
#     - { port: 443, routes: https.443.https.shop.istio-ingress, sni: shop.example.com }
#
#   kind: waypoint
#   name: waypoint                              the waypoint's Gateway
#   services:                                   `routes` names those that only match, weigh, retry or time out.
#     - host: orders.shop.svc.cluster.local     On any other, a protected request gets 500
#       port: 80
#       routes: [default]                       the default, which a Service without routes has
target: {}

module:
  # Required: where you pushed the image that `make image-filter` builds.
  image: ""
  # volume      the kubelet mounts the image. Needs Kubernetes 1.35, or the feature gate ImageVolume
  # wasmplugin  each proxy downloads it. For a sidecar or a gateway on any cluster
  delivery: volume
  # A Secret in the release's namespace, for a private registry.
  pullSecret: ""

ledger:
  service: idempotency-ledger
  namespace: idempotency
  port: 7070
  clusterDomain: cluster.local
  # A Secret in the release's namespace, with the key `token`. Each variable that a `scope.hmac_secret_env`
  # names is read from the key of that name.
  tokenSecret: idempotency-ledger-token

pod:
  # How long a stopping proxy stays: at least the slowest route's wait, lookup.timeout and forward.timeout, plus twice
  # ledger.timeout, plus 1. It is 85 unless you set it, which you must if `config` sets one of those times.
  drainSeconds: null
  # The listeners' buffer limit: the largest max_request_bytes, plus 1 MiB.
  # It is 2097152 unless you set it higher. You must set it if `config` sets max_request_bytes.
  bufferBytes: null
  # The patch sets terminationGracePeriodSeconds to drainSeconds plus 25, or to this if it is longer.
  graceSeconds: 0
  # The patch replaces the annotation proxy.istio.io/config, so repeat here what the pods have in it.
  proxyConfig: {}

# The filter's settings, as in docs/configuration.md. The chart fills in the clusters, the token and the gate.
# A gateway must set defaults.forward.headers, if only to {}: see docs/istio.md.
config:
  defaults:
    preset: strict
