# Protects the Service `orders` in its waypoint:
#   helm install orders envoy/istio/filter -n shop -f envoy/istio/values/waypoint.yaml
target:
  kind: waypoint
  name: waypoint
  services: [{ host: orders.shop.svc.cluster.local, port: 80, routes: [default] }]
module:
  image: registry.example.com/idempotency-filter:0.4.0
ledger:
  service: idempotency-ledger
  namespace: idempotency
  tokenSecret: idempotency-ledger-token
config:
  defaults: { preset: strict, namespace: orders, scope: { sources: [jwt] } }
  routes: [{ path: /orders }]
