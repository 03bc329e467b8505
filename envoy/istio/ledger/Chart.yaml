apiVersion: v2
name: idempotency-ledger
description: The ledger that records which requests have run, for the idempotency filter
type: application
version: 0.4.0
appVersion: 0.4.0
kubeVersion: ">=1.27.0-0"
