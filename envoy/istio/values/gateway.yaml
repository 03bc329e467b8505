# Protects one server of an ingress gateway:
#   helm install shop envoy/istio/filter -n istio-ingress -f envoy/istio/values/gateway.yaml
target:
  kind: gateway
  selector: { istio: ingress }
  servers: [{ port: 80, routes: http.80 }]
module:
  image: registry.example.com/idempotency-filter:0.4.0
ledger:
  service: idempotency-ledger
  namespace: idempotency
  tokenSecret: idempotency-ledger-token
config:
  defaults:
    preset: strict
    namespace: shop
    scope: { sources: [jwt] }
    # Each header that a route sets from a JWT claim or from the client's certificate. Here there is none.
    forward: { headers: {} }
  routes: [{ path: /orders }]
