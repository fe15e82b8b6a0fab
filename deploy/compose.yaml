# One collector. With no OTEL_BRIDGE_ENDPOINT, its graphs are at http://127.0.0.1:4320.
name: otel-bridge

services:
  collector:
    build: {context: .., dockerfile: deploy/Dockerfile}
    image: otel-bridge:0.2.0
    pull_policy: build
    command: [collect, --grpc=0.0.0.0:4317, --http=0.0.0.0:4318, --listen=0.0.0.0:4320]
    environment: [OTEL_BRIDGE_ENDPOINT, OTEL_BRIDGE_API_KEY, OTEL_BRIDGE_RECEIVER_TOKEN, OTEL_BRIDGE_SERVER_TOKEN]
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318", "127.0.0.1:4320:4320"]
    volumes: ["data:/var/lib/otel-bridge"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4318/healthz')"]
      interval: 10s
    restart: unless-stopped
    stop_grace_period: 30s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  data:
