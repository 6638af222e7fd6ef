# Lets the agent read RAPL on bare metal. The kernel shows those counters only to root, and containers mask them.
# The agent still has no capability, and the mount is read-only.
#   kubectl patch -n NAMESPACE daemonset slackwater-agent --patch-file agent-rapl.patch.yaml
spec:
  template:
    spec:
      securityContext: {runAsNonRoot: false, runAsUser: 0}
      containers:
        - name: agent
          volumeMounts:
            - {name: sysfs, mountPath: /host/virtual, readOnly: true}
      volumes:
        # The parent of powercap/, which a node without RAPL lacks.
        - {name: sysfs, hostPath: {path: /sys/devices/virtual, type: Directory}}
