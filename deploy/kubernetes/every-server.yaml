# A patch for each server's pods. The kind and name below are ignored.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-server
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # 5 s of `preStop`, 10 s for requests under way, and a margin.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: server
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
          readinessProbe:
            httpGet: { path: /actuator/health/readiness, port: muster }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /actuator/health/liveness, port: muster }
            timeoutSeconds: 5
          lifecycle:
            # Services go on sending new connections for a moment after a pod is told to stop.
            preStop:
              exec: { command: [sleep, "5"] }
