# Two pods with no limits, each of which writes 10 MiB a second until it fails or has written 1000 MiB.
# One writes to an emptyDir, and the other to its container's own /tmp.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Pod
    metadata:
      name: fills-emptydir
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: busybox:1.37
          env: [{name: FILE, value: /scratch/file}]
          command: &runaway
            - sh
            - -c
            - |
              for second in $(seq 100); do
                dd if=/dev/zero of=$FILE bs=1M count=10 oflag=append conv=notrunc status=none 2>&1 || break
                echo "$FILE holds $(($(stat -c %s $FILE) / 1048576)) MiB"
                sleep 1
              done
              echo "$FILE stopped at $(($(stat -c %s $FILE) / 1048576)) MiB"
              sleep 86400
          volumeMounts: [{name: scratch, mountPath: /scratch}]
      volumes:
        - name: scratch
          emptyDir: {}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: fills-tmp
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: busybox:1.37
          env: [{name: FILE, value: /tmp/file}]
          command: *runaway
