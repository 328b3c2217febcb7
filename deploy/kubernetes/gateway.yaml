apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  replicas: 2
  selector:
    matchLabels: { app: gateway }
  template:
    metadata:
      labels: { app: gateway }
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: gateway }
      containers:
        - name: server
          image: muster-gateway
          args:
            - --listen=0.0.0.0
            - --admin-listen=0.0.0.0:8081
            - --registry=http://registry:8761
            - --routes=/etc/muster/routes.yml
          envFrom: [{ secretRef: { name: muster } }]
          ports: [{ name: routes, containerPort: 8080 }, { name: muster, containerPort: 8081 }]
          volumeMounts: [{ name: routes, mountPath: /etc/muster, readOnly: true }]
      volumes: [{ name: routes, configMap: { name: routes } }]
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  selector: { app: gateway }
  ports: [{ name: http, port: 8080 }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: gateway }
