apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: registry
spec:
  replicas: 3
  serviceName: registry-nodes
  # Nothing needs a quorum or an order.
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: registry }
  template:
    metadata:
      labels: { app: registry }
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: registry }
      containers:
        - name: server
          image: muster-registry
          args:
            - --listen=0.0.0.0
            - --advertise=http://$(POD).$(NODES)
            - --peers=http://registry-0.$(NODES),http://registry-1.$(NODES),http://registry-2.$(NODES)
          env:
            - name: POD
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: NAMESPACE
              valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
            - name: NODES
              value: registry-nodes.$(NAMESPACE).svc:8761
          envFrom: [{ secretRef: { name: muster } }]
          ports: [{ name: muster, containerPort: 8761 }]
          volumeMounts: [{ name: data, mountPath: /var/lib/muster }]
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 1Gi }
---
# Gives each node a name of its own. A node must find its peers before it is ready.
apiVersion: v1
kind: Service
metadata:
  name: registry-nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: registry }
  ports: [{ name: http, port: 8761 }]
---
apiVersion: v1
kind: Service
metadata:
  name: registry
spec:
  selector: { app: registry }
  ports: [{ name: http, port: 8761 }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: registry
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: registry }
