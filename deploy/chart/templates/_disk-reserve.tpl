{{/*
A sidecar that holds 32 MiB of kubelet's disk, and releases it if the disk stays completely full.

Kubelet needs a few free blocks to end a pod, and containerd needs some to start the driver, but XFS volumes that retry
their writes take every block that comes free. A quarter of the reserve is released at once, which is enough while the
driver limits the volumes. Each further quarter follows after 80 s, when the retry timeout has stopped those volumes.
*/}}
{{- define "bulkhead.diskReserve" -}}
- name: disk-reserve
  image: {{ include "bulkhead.image" (list .Values.image .Chart.AppVersion) | quote }}
  imagePullPolicy: {{ .Values.image.pullPolicy }}
  command:
    - sh
    - -c
    - |
      trap exit TERM
      while :; do
        free=$(($(stat -f -c '%f * %S' /reserve) >> 20))
        if [ $free -lt 32 ]; then seconds=$((seconds + 5)); else seconds=80; fi
        if [ $seconds -gt 80 ]; then
          test -s /reserve/file && echo "The node's disk is full. Releasing 8 MiB of the reserve."
          truncate -s -8M /reserve/file
          seconds=0 held=
        elif [ $free -gt 256 ] && [ -z "$held" ]; then
          fallocate -l 32M /reserve/file; held=yes
        fi
        sleep 5 & wait
      done
  resources:
    requests: {cpu: 1m, memory: 4Mi}
    limits: {memory: 32Mi}
  securityContext:
    runAsUser: 0
    readOnlyRootFilesystem: true
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL]}
  volumeMounts:
    - name: disk-reserve
      mountPath: /reserve
{{- end -}}
