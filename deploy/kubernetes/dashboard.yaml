apiVersion: apps/v1
kind: Deployment
metadata:
  name: dashboard
spec:
  replicas: 1
  selector:
    matchLabels: { app: dashboard }
  template:
    metadata:
      labels: { app: dashboard }
    spec:
      containers:
        - name: server
          image: muster-dashboard
          args:
            - --listen=0.0.0.0
            - --registry=http://registry:8761
            - --config-server=http://config:8888
            - --turbine=http://turbine:8989
          envFrom: [{ secretRef: { name: muster } }]
          ports: [{ name: muster, containerPort: 7979 }]
---
apiVersion: v1
kind: Service
metadata:
  name: dashboard
spec:
  selector: { app: dashboard }
  ports: [{ name: http, port: 7979 }]
