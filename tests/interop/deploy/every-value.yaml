# Values that turn on every part of the chart's templates.
image: { prefix: images.example.com/shop, tag: "1.0", pullSecrets: [images] }
common:
  settings:
    users: [{ name: anonymous, grants: { discover: "*" } }]
    tls: { cert: /run/muster/files/tls.crt, key: /run/muster/files/tls.key }
    client_tls: { ca: /run/muster/files/ca.crt }
  env: { MUSTER_LIMITS_BODY_TIMEOUT: 20s }
  files: certificate
  podAnnotations: { example.com/owner: platform }
  podLabels: { team: platform }
  nodeSelector: { kubernetes.io/os: linux }
  tolerations: [{ key: dedicated, operator: Exists }]
registry:
  storage: { size: 2Gi, class: fast }
  dns: { enabled: true, clusterIP: 198.51.100.53 }
  secret: alerts
  settings:
    journal: { max_mib: 100 }
  resources:
    limits: { memory: 1Gi }
config:
  settings:
    git: { uri: "https://git.example.com/config.git" }
gateway:
  serviceAccount: gateway
