# A server on each GPU node. It needs the Secret outboard-tls, with ca.crt, tls.crt and tls.key, whose
# certificate is for outboard.outboard.svc.
apiVersion: v1
kind: Namespace
metadata:
  name: outboard
  labels:
    pod-security.kubernetes.io/enforce: privileged # For the host's folder.
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: outboard
  namespace: outboard
data:
  outboard.textproto: |
    socket: "/run/outboard/outboard.sock"
    listen: "0.0.0.0:7420"
    tls_folder: "/etc/outboard/tls"
    health_listen: "0.0.0.0:7421"
    metrics_listen: "0.0.0.0:7422"
    log_format: "json"
    # A new pod gets the published buffers of the old one, which then waits to be deleted.
    take_over: true
    await_stop: true

    tenant {
      name: "example"
      socket: "/run/outboard/example/outboard.sock"
      certificate_name: "example"
      device_memory: "25%"
    }
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: outboard
  namespace: outboard
spec:
  selector:
    matchLabels: {app: outboard}
  updateStrategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app: outboard}
    spec:
      # It asks for no nvidia.com/gpu, as the old and the new pod must both have the devices. So give
      # this node's GPUs to no other pod.
      runtimeClassName: nvidia
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsUser: 7420
        runAsGroup: 7420
        fsGroup: 7420
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: own-the-folder
          image: outboard-server:0.1.0
          command: [chown, --recursive, "7420:7420", /run/outboard]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: sockets, mountPath: /run/outboard}
      containers:
        - name: server
          image: outboard-server:0.1.0
          args: [--config, /etc/outboard/config/outboard.textproto]
          env:
            - {name: CUDA_CACHE_PATH, value: /var/cache/outboard}
          ports:
            - {name: grpc, containerPort: 7420}
            - {name: health, containerPort: 7421}
            - {name: metrics, containerPort: 7422}
          startupProbe:
            grpc: {port: 7421, service: liveness}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            grpc: {port: 7421, service: liveness}
            timeoutSeconds: 5
            failureThreshold: 12
          readinessProbe:
            grpc: {port: 7421}
            periodSeconds: 2
            # Longer than a drain, or the old pod is deleted before the new one has its buffers.
            failureThreshold: 10
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: sockets, mountPath: /run/outboard}
            - {name: config, mountPath: /etc/outboard/config, readOnly: true}
            - {name: tls, mountPath: /etc/outboard/tls, readOnly: true}
            - {name: cache, mountPath: /var/cache/outboard}
      volumes:
        - name: sockets
          hostPath: {path: /run/outboard, type: DirectoryOrCreate}
        - name: config
          configMap: {name: outboard}
        - name: tls
          secret: {secretName: outboard-tls, defaultMode: 0440}
        - name: cache
          emptyDir: {}
---
# It is headless, as all of a client's connections must reach the one server that it has chosen.
apiVersion: v1
kind: Service
metadata:
  name: outboard
  namespace: outboard
spec:
  clusterIP: None
  selector: {app: outboard}
  ports:
    - {name: grpc, port: 7420}
    - {name: metrics, port: 7422}
