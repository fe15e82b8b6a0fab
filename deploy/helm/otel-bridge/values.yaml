# docs/cluster.md explains the modes, scaling and sizing.

# How a trace finds its replica: `routing` or `kafka`.
mode: routing

# The backend's base URL. Required.
endpoint: ""

# Names of Secrets that you create.
secrets:
  # Key `api-key`: shown to the backend. A new value needs no restart.
  apiKey: ""
  # Key `token`: the routers show it to the replicas, which then take nothing without it.
  receiverToken: ""
  # For each of settings.tenants, as `pay: {apiKey: NAME, receiverToken: NAME}`. Senders show that token.
  tenants: {}

# Any other setting of docs/configuration.md, as in its TOML file: `max_wait: 5m`.
settings: {}

replicas: 3
# Further replicas that still run but get no new traces: the first step of scaling down in routing mode.
retiring: 0

image:
  repository: otel-bridge
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

volume:
  # Kafka mode: use the node's disk, and no claims. A new pod reads again what the last left undelivered, so
  # those traces may appear twice. Choose it at install: Kubernetes does not let it change.
  ephemeral: false
  # Of each replica's volume, and of each router's.
  size: 10Gi
  # The cluster's default if empty. Use block storage, not a network file system.
  storageClass: ""
  # Keep it below `size`. Tenants share it.
  maxDisk: 8GiB

resources:
  # A replica has a worker for each core of its CPU limit, or else of this request, up to 4.
  requests: {cpu: "1", memory: 512Mi}
  # 32 times settings.max_request, which bounds the requests in memory. Change the two together.
  limits: {memory: 2Gi}

# For the replicas and the drain jobs.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}

# For every pod. On a platform that assigns ids itself, set the first three to null.
podSecurityContext:
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  # Otherwise every mount would open the stored spans to the group again.
  fsGroupChangePolicy: OnRootMismatch
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}

drain:
  # Helm finds volumes that have no replica by itself. Where it cannot see the cluster, as with
  # `helm template`, list their ordinals here.
  ordinals: []
  # How often a drain that failed is started again.
  retries: 6

router:
  replicas: 2
  image:
    repository: otel/opentelemetry-collector-contrib
    tag: 0.164.1
    pullPolicy: IfNotPresent
  service:
    type: ClusterIP
    annotations: {}
  # Routing mode. false: OK means that the request is on a router's disk. true: routers have no disks, it is
  # on the replicas', and senders wait, or retry, while any replica is away.
  waitForReplicas: false
  # Routing mode: what a router keeps for one replica, as protobuf, of spans and again of log records.
  queueMiB: 128
  # Senders are asked to retry from 80% of this. Keep it below the memory limit.
  memoryMiB: 800
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 1Gi}
  # Merged over the Collector's configuration, for example to give its receivers TLS.
  config: {}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}

kafka:
  # HOST:PORT each. Required in Kafka mode.
  brokers: []
  group: otel-bridge
  # Create both beforehand, with the same number of partitions.
  spansTopic: otlp_spans
  logsTopic: otlp_logs
  # One request's share of one trace must fit, before compression. The topics must allow as much.
  maxMessageBytes: 1000000
  tls:
    enabled: false
    # A Secret with the key `ca.crt`; the system's authorities if empty.
    caSecret: ""
  sasl:
    # A Secret with the keys `username` and `password`.
    secret: ""
    mechanism: SCRAM-SHA-512
  # Further librdkafka options for the replicas: `session.timeout.ms: 120000`.
  options: {}
