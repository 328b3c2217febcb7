# A pattern for a service of your own on the SDK. The kustomization does not include it.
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
      # Up to 70 s for callers to let go, 30 s for requests under way, and a margin.
      terminationGracePeriodSeconds: 110
      containers:
        - name: orders
          image: images.example.com/orders:1.0.0
          env:
            - { name: MUSTER_REGISTRY_URL, value: "http://registry.muster:8761" }
            - { name: MUSTER_CONFIG_URL, value: "http://config.muster:8888" }
          # For its own MUSTER_USER and MUSTER_PASSWORD, or MUSTER_TOKEN.
          envFrom: [{ secretRef: { name: orders } }]
          ports: [{ name: http, containerPort: 8081 }]
          readinessProbe:
            httpGet: { path: /actuator/health/readiness, port: http }
          livenessProbe:
            httpGet: { path: /actuator/health/liveness, port: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: orders
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: orders }
