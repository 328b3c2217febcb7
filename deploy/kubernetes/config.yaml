apiVersion: apps/v1
kind: Deployment
metadata:
  name: config
spec:
  replicas: 2
  selector:
    matchLabels: { app: config }
  template:
    metadata:
      labels: { app: config }
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: config }
      containers:
        - name: server
          image: muster-config
          args: [--listen=0.0.0.0, "--registry=http://registry:8761"]
          envFrom:
            - secretRef: { name: muster }
            - configMapRef: { name: config }
            # For MUSTER_GIT_USERNAME, MUSTER_GIT_PASSWORD, MUSTER_WEBHOOK_SECRET and ENCRYPT_KEY.
            - secretRef: { name: config, optional: true }
          ports: [{ name: muster, containerPort: 8888 }]
          volumeMounts: [{ name: data, mountPath: /var/lib/muster }]
      volumes: [{ name: data, emptyDir: {} }]
---
apiVersion: v1
kind: Service
metadata:
  name: config
spec:
  selector: { app: config }
  ports: [{ name: http, port: 8888 }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: config
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: config }
