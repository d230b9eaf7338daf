{{- include "bulkhead.checkLimits" . }}
{{- $kubeletDir := clean .Values.kubeletDir }}
{{- $dataDir := include "bulkhead.dataDir" . }}
{{- /* Below the kubelet directory it needs no mount: one would propagate to the node and stay there. */}}
{{- $separateDataDir := not (hasPrefix (printf "%s/" $kubeletDir) $dataDir) }}
{{- $layers := include "bulkhead.layers.values" . | fromJson }}
{{- $runtimeDirectories := include "bulkhead.layers.directories" . | fromJson }}
{{- $tolerations := .Values.tolerations | default list }}
{{- if (.Values.startupTaint).enabled }}
{{- $tolerations = append $tolerations (dict "key" (include "bulkhead.startupTaint" .) "operator" "Exists") }}
{{- end }}
{{- $settings := dict
  "DRIVER_NAME" .Values.driverName
  "KUBELET_DIR" $kubeletDir
  "DATA_DIR" $dataDir
  "DISK_BUDGET" .Values.diskBudget
  "MEMORY_BUDGET" .Values.memoryBudget
  "MIN_FREE" .Values.minFree
  "ADOPT_MIN_FREE" (.Values.adopt).minFree
  "ADOPT_SETTINGS" (include "bulkhead.adopt.settings" .)
  "BOUND_LAYERS" $layers.enabled
  "NRI_SOCKET" (and $layers.enabled $layers.nriSocket)
  "CONTAINERD_SOCKET" (and $layers.enabled $layers.containerdSocket)
  "CONTAINERD_ROOT" (and $layers.enabled $layers.containerdRoot)
  "MAX_VOLUME_SIZE" .Values.maxVolumeSize
  "DEFAULT_DISK_SIZE" .Values.defaultDiskSize
  "ALLOW_UNRESERVED" (.Values.unreserved).enabled
  "ALLOW_GROWTH" (.Values.growth).enabled
  "SET_ASIDE" .Values.setAside
  "EVICTION" (include "bulkhead.eviction" .)
  "KUBELET_CA_FILE" (and .Values.kubeletCA "/etc/bulkhead/kubelet-ca.crt")
  "KUBELET_INSECURE_TLS" .Values.kubeletInsecureTLS
  "ADVERTISE_CAPACITY" .Values.scheduling.enabled
  "REMOVE_STARTUP_TAINT" (.Values.startupTaint).enabled
  "CONTROLLER" .Values.claims.enabled
  "METRICS_ADDRESS" (printf ":%d" (int .Values.metrics.port))
  "WATCH_EMPTYDIRS" .Values.metrics.emptyDirs
  "KUBELET_THRESHOLD" .Values.metrics.kubeletThreshold
  "LOG_LEVEL" .Values.logLevel
}}
{{- /* A driver can take over only from one with the same name and directories. Otherwise the old pod must go first. */}}
{{- $takesOver := true }}
{{- $installed := lookup "apps/v1" "DaemonSet" .Release.Namespace (include "bulkhead.fullname" .) }}
{{- range $container := dig "spec" "template" "spec" "containers" list $installed }}
{{- range $variable := $container.env }}
{{- $name := trimPrefix "BULKHEAD_" $variable.name }}
{{- if and (has $name (list "DRIVER_NAME" "KUBELET_DIR" "DATA_DIR")) (ne $variable.value (get $settings $name)) }}
{{- $takesOver = false }}
{{- end }}
{{- end }}
{{- end }}
{{- $annotations := dict
  "cluster-autoscaler.kubernetes.io/enable-ds-eviction" "false"
  "kubectl.kubernetes.io/default-container" "driver"
}}
{{- if and .Values.kubeletCA .Values.kubeletInsecureTLS }}
{{- fail "kubeletInsecureTLS turns off the check that kubeletCA is for; set only one of them" }}
{{- else if .Values.kubeletCA }}
{{- /* As an annotation it needs no ConfigMap, and a change restarts the pods. */}}
{{- $_ := set $annotations "bulkhead.csi/kubelet-ca" .Values.kubeletCA }}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "bulkhead.metadata" (list . dict) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "bulkhead.selectorLabels" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      {{- if $takesOver }}
      # The new driver starts beside the old one, and takes over the data dir as soon as the old one exits.
      maxSurge: {{ .Values.maxUnavailable }}
      maxUnavailable: 0
      {{- else }}
      maxSurge: 0
      maxUnavailable: {{ .Values.maxUnavailable }}
      {{- end }}
  template:
    metadata:
      labels:
        {{- merge (include "bulkhead.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict) (.Values.podAnnotations | default dict) $annotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "bulkhead.serviceAccountName" . }}
      # A Service named bulkhead would otherwise set BULKHEAD_* variables.
      enableServiceLinks: false
      # A stopping driver waits up to 15 s for its replacement, and then up to 25 s for running calls.
      terminationGracePeriodSeconds: 50
      {{- range $field := list "priorityClassName" "imagePullSecrets" "nodeSelector" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with $tolerations }}
      tolerations:
      {{- toYaml . | nindent 6 }}
      {{- end }}
      affinity:
        {{- include "bulkhead.affinity" . | nindent 8 }}
      containers:
        - name: driver
          image: {{ include "bulkhead.image" (list .Values.image .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          # Loop devices are tuned through /sys, which older containerd leaves read-only even when privileged.
          # The remount touches only this pod's copy. The node's /sys would not do: under kind it is read-only too.
          command: [sh, -c, "test -w /sys/block || mount -o remount,rw /sys; exec bulkhead serve"]
          # Variables, not flags, so that `bulkhead volumes` and `bulkhead doctor` see them under `kubectl exec`.
          env:
            - name: BULKHEAD_NODE_ID
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- range $name, $value := $settings }}
            {{- if $value }}
            - name: BULKHEAD_{{ $name }}
              value: {{ $value | quote }}
            {{- end }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.metrics.port }}
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          # Shows why the driver refused to start in `kubectl describe pod`.
          terminationMessagePolicy: FallbackToLogsOnError
          # The host's /dev is not mounted: the driver makes the loop device nodes that it needs.
          volumeMounts:
            - name: kubelet-dir
              mountPath: {{ $kubeletDir | quote }}
              mountPropagation: Bidirectional
            - name: layout-probe
              mountPath: /run/layout-probe
              readOnly: true
            {{- if $separateDataDir }}
            - name: data-dir
              mountPath: {{ $dataDir | quote }}
              mountPropagation: Bidirectional
            {{- end }}
            {{- range $name, $directory := $runtimeDirectories }}
            - name: {{ $name }}
              mountPath: {{ first $directory | quote }}
              mountPropagation: {{ last $directory }}
            {{- end }}
            {{- if .Values.kubeletCA }}
            - name: kubelet-ca
              mountPath: /etc/bulkhead
              readOnly: true
            {{- end }}
        {{- if .Values.claims.enabled }}
        {{- include "bulkhead.provisioner" . | nindent 8 }}
        {{- end }}
        {{- include "bulkhead.diskReserve" . | nindent 8 }}
      volumes:
        # With a wrong kubeletDir the driver must get to run, so that it can name the value to change.
        - name: kubelet-dir
          hostPath: {path: {{ $kubeletDir | quote }}, type: DirectoryOrCreate}
        # Shows `doctor` whether kubelet keeps emptyDirs where adoption expects.
        - name: layout-probe
          emptyDir: {sizeLimit: 1Mi}
        - name: disk-reserve
          emptyDir: {sizeLimit: 64Mi}
        {{- if $separateDataDir }}
        - name: data-dir
          hostPath: {path: {{ $dataDir | quote }}, type: DirectoryOrCreate}
        {{- end }}
        {{- /* On a node with another runtime the driver must still start, to serve volumes and report the layers. */}}
        {{- range $name, $directory := $runtimeDirectories }}
        - name: {{ $name }}
          hostPath: {path: {{ first $directory | quote }}, type: DirectoryOrCreate}
        {{- end }}
        {{- if .Values.kubeletCA }}
        - name: kubelet-ca
          downwardAPI:
            items:
              - path: kubelet-ca.crt
                fieldRef: {fieldPath: "metadata.annotations['bulkhead.csi/kubelet-ca']"}
        {{- end }}
        {{- if .Values.claims.enabled }}
        - name: socket-dir
          hostPath: {path: {{ printf "%s/plugins/%s" $kubeletDir .Values.driverName | quote }}, type: DirectoryOrCreate}
        {{- end }}
