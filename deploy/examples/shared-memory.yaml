# A /dev/shm of 256 MiB in place of the runtime's 64 MiB. What it holds counts toward the pod's memory limit.
apiVersion: v1
kind: Pod
metadata:
  name: shared-memory
spec:
  restartPolicy: Never
  containers:
    - name: app
      image: busybox:1.37
      command:
        - sh
        - -ec
        - |
          dd if=/dev/zero of=/dev/shm/batch bs=1M count=100
          df -k /dev/shm
      resources:
        limits:
          memory: 512Mi
      volumeMounts:
        - name: shm
          mountPath: /dev/shm
  volumes:
    - name: shm
      csi:
        driver: bulkhead.csi
        volumeAttributes:
          medium: Memory
          size: 256Mi
          mode: "1777"
