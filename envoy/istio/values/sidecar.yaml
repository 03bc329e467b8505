# Protects the Deployment `orders` in its sidecars:
#   helm install orders envoy/istio/filter -n shop -f envoy/istio/values/sidecar.yaml
target:
  kind: sidecar
  selector: { app: orders }
  ports: [8080]
module:
  image: registry.example.com/idempotency-filter:0.4.0
ledger:
  service: idempotency-ledger
  namespace: idempotency
  tokenSecret: idempotency-ledger-token
config:
  defaults: { preset: strict, namespace: orders, scope: { sources: [jwt] } }
  routes: [{ path: /orders }]
