# Scratch space from a StorageClass. Needs the chart value claims.enabled=true.
apiVersion: v1
kind: Pod
metadata:
  name: claim-template
spec:
  restartPolicy: Never
  containers:
    - name: app
      image: busybox:1.37
      command: [df, -k, /scratch]
      volumeMounts:
        - name: scratch
          mountPath: /scratch
  volumes:
    - name: scratch
      ephemeral:
        volumeClaimTemplate:
          spec:
            storageClassName: bulkhead-disk
            accessModes: [ReadWriteOnce]
            resources:
              requests:
                storage: 256Mi
