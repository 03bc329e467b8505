apiVersion: v2
name: idempotency-filter
description: Idempotency-Key handling in an Istio sidecar, gateway or waypoint
type: application
version: 0.4.0
appVersion: 0.4.0
kubeVersion: ">=1.27.0-0"
