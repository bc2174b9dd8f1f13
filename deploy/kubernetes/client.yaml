# A pod with no GPU and no driver, which runs kernels as the tenant "example" of its node's server.
apiVersion: v1
kind: Pod
metadata:
  name: outboard-demo
  namespace: outboard
spec:
  restartPolicy: Never
  nodeSelector:
    nvidia.com/gpu.present: "true"
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 65534
    supplementalGroups: [7420] # The socket's.
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: demo
      image: outboard-client:0.1.0
      args: [demo]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: socket, mountPath: /run/outboard, readOnly: true}
  volumes:
    # The folder, as each new server makes a new socket in it.
    - name: socket
      hostPath: {path: /run/outboard/example, type: Directory}
