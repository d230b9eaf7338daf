# A build with 1 GiB of reserved disk. A runaway step gets ENOSPC and cannot fill the node.
apiVersion: batch/v1
kind: Job
metadata:
  name: build-scratch
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: build
          image: busybox:1.37
          workingDir: /workspace
          command:
            - sh
            - -ec
            - |
              mkdir objects
              for n in $(seq 100); do echo "object $n" >objects/$n.o; done
              tar -czf release.tar.gz objects
              df -k /workspace
          volumeMounts:
            - name: workspace
              mountPath: /workspace
      volumes:
        - name: workspace
          csi:
            driver: bulkhead.csi
            volumeAttributes:
              csi.storage.k8s.io/size: "1073741824"
              # Quicker fsync, for data that need not survive a reboot.
              crashSafe: "false"
