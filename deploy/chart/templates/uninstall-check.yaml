{{- $values := .Values.uninstallCheck | default dict }}
{{- $enabled := dig "enabled" "auto" $values | toString }}
{{- /* `helm template` looks nothing up. Its output gets no hook, which `kubectl apply` would run at once. */}}
{{- if or (eq $enabled "true") (and (eq $enabled "auto") (lookup "v1" "Namespace" "" "kube-system")) }}
{{- /* Helm before 3.18 shows only the name of a Job that fails. */}}
{{- $name := printf "%s-check-no-pod-has-volumes" (include "bulkhead.fullname" . | trunc 38 | trimSuffix "-") }}
{{- $labels := merge (dict "app.kubernetes.io/name" "bulkhead-uninstall-check") (include "bulkhead.labels" . | fromYaml) }}
{{- $hook := dict "helm.sh/hook" "pre-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $metadata := dict "name" $name "labels" $labels "annotations" $hook }}
{{- $namespaced := merge (dict "namespace" .Release.Namespace) $metadata }}
{{- $tolerations := $values.tolerations | default list }}
{{- range list "CriticalAddonsOnly" "node-role.kubernetes.io/control-plane" (include "bulkhead.startupTaint" .) }}
{{- $tolerations = append $tolerations (dict "key" . "operator" "Exists") }}
{{- end }}
# `helm uninstall` makes these objects, and goes on only if the Job succeeds.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml $namespaced | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods, persistentvolumes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- toYaml $namespaced | nindent 2 }}
rules:
  # To keep the release upgradable after a refusal. See bulkhead.kube.helm_release.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, patch]
    resourceNames:
      {{- range untilStep (sub .Release.Revision 30 | max 1 | int) (add .Release.Revision 31 | int) 1 }}
      - sh.helm.release.v1.{{ $.Release.Name }}.v{{ . }}
      {{- end }}
{{- range $kind, $meta := dict "ClusterRole" $metadata "Role" $namespaced }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $meta | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- $last := dict "helm.sh/hook-weight" "1" "helm.sh/hook-output-log-policy" "hook-succeeded,hook-failed" }}
  {{- merge (dict "annotations" $last) $namespaced | toYaml | nindent 2 }}
spec:
  backoffLimit: 0
  # Within Helm's own timeout, and long enough for a node to pull the image.
  activeDeadlineSeconds: 240
  # A Job that has refused stays this long, for its log.
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels:
        {{- /* With a gate, this pod would find itself. */}}
        {{- merge (dict (printf "%s/adopt" .Values.driverName) "none") $labels (.Values.podLabels | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- /* Not the driver's placement, which may match no node any more, and tolerates one that is dead. */}}
      nodeSelector:
        {{- merge (dict "kubernetes.io/os" "linux") (pick (.Values.nodeSelector | default dict) "kubernetes.io/arch") | toYaml | nindent 8 }}
      tolerations:
        {{- toYaml $tolerations | nindent 8 }}
      containers:
        - name: check
          image: {{ include "bulkhead.image" (list .Values.image .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command:
            - bulkhead
            - check-uninstall
            - --driver-name={{ .Values.driverName }}
            - --helm-release={{ .Release.Namespace }}/{{ .Release.Name }}/{{ .Release.Revision }}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
