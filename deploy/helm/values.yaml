# docs/deployment.md explains these. Only `image.prefix` and the config server's source have no default.

image:
  # Where you have pushed the images. With `images.example.com`, the registry's is images.example.com/muster-registry.
  prefix: ""
  # The default is the chart's own version.
  tag: ""
  pullSecrets: []

# Your Secret with MUSTER_USER and MUSTER_PASSWORD. The chart makes up no password or key, so no upgrade can change one.
adminSecret: muster

# `[::]` takes both IPv4 and IPv6. Nodes whose kernel has no IPv6 at all need `0.0.0.0`.
listen: "[::]"

# For every server. Each key can also be given under one server, where maps are merged with these and all else replaces them.
common:
  # The server's settings file. A change of `users` or `oidc.groups` restarts no pod, and any other change does.
  settings:
    users: []
  # Further variables.
  env: {}
  # A Secret of yours whose keys become variables.
  secret: ""
  # A Secret of yours whose keys become files in /run/muster/files.
  files: ""
  # A service account of yours. Without one, a pod gets no token for Kubernetes.
  serviceAccount: ""
  resources:
    requests: { cpu: 100m, memory: 128Mi }
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []

registry:
  replicas: 3
  # Kubernetes lets neither of these change after the install.
  storage: { size: 1Gi, class: "" }
  dns:
    enabled: false
    # A fixed address for the Service `registry-dns`, to which the cluster's resolver can forward.
    clusterIP: ""
  resources:
    # A full journal takes about 48 MiB of it.
    requests: { memory: 192Mi }

# With `replicas: 0`, any of the servers below is left out.

config:
  replicas: 2
  storage: { size: 1Gi, class: "" }

turbine:
  replicas: 1

dashboard:
  # Sign-ins with a password are kept in one pod's memory.
  replicas: 1

gateway:
  replicas: 2
  # The text of the routes file, as `--set-file gateway.routes=routes.yml` gives it. A change restarts no pod.
  routes: |
    spring.cloud.gateway.routes: []
