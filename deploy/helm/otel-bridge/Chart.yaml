apiVersion: v2
name: otel-bridge
description: Turns OpenTelemetry traces into execution graphs, on replicas that each own a share of the traces
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
