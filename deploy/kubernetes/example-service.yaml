# A pattern for a service of your own, beside the chart in the namespace `muster`. It meets the restricted pod security level.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
spec:
  replicas: 2
  selector:
    matchLabels: { app: orders }
  template:
    metadata:
      labels: { app: orders }
    spec:
      # The pause, up to 70 s for callers to let go, 30 s for requests under way, and a margin.
      terminationGracePeriodSeconds: 115
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: orders
          image: images.example.com/orders:1.0.0
          env:
            - { name: MUSTER_REGISTRY_URL, value: "http://registry.muster.svc:8761" }
            - { name: MUSTER_CONFIG_URL, value: "http://config.muster.svc:8888" }
          # For its own MUSTER_USER and MUSTER_PASSWORD, or MUSTER_TOKEN.
          envFrom: [{ secretRef: { name: orders } }]
          ports: [{ name: http, containerPort: 8081 }]
          readinessProbe:
            httpGet: { path: /actuator/health/readiness, port: http }
          livenessProbe:
            httpGet: { path: /actuator/health/liveness, port: http }
          lifecycle:
            # A Service or an Ingress takes no part in a drain, and goes on sending new connections for a moment.
            # Before Kubernetes 1.30, use `exec: { command: [sleep, "5"] }`.
            preStop:
              sleep: { seconds: 5 }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: orders
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: orders }
