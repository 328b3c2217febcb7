apiVersion: apps/v1
kind: Deployment
metadata:
  name: turbine
spec:
  replicas: 1
  selector:
    matchLabels: { app: turbine }
  template:
    metadata:
      labels: { app: turbine }
    spec:
      containers:
        - name: server
          image: muster-turbine
          args: [--listen=0.0.0.0, "--registry=http://registry:8761"]
          envFrom: [{ secretRef: { name: muster } }]
          ports: [{ name: muster, containerPort: 8989 }]
---
apiVersion: v1
kind: Service
metadata:
  name: turbine
spec:
  selector: { app: turbine }
  ports: [{ name: http, port: 8989 }]
