# A writable /tmp under a read-only root, in a pod that the `restricted` Pod Security level admits.
apiVersion: v1
kind: Pod
metadata:
  name: restricted-tmp
spec:
  restartPolicy: Never
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    seccompProfile:
      type: RuntimeDefault
  containers:
    - name: app
      image: busybox:1.37
      command:
        - sh
        - -ec
        - |
          mktemp
          ls -ld /tmp
          df -k /tmp
      securityContext:
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      volumeMounts:
        - name: tmp
          mountPath: /tmp
  volumes:
    - name: tmp
      csi:
        driver: bulkhead.csi
        volumeAttributes:
          size: 64Mi
          mode: "1777"
          noexec: "true"
