{{- if and .Values.claims.enabled (include "bulkhead.grows" .) }}
{{- /* `helm upgrade --reuse-values` from a release without this value brings none of its defaults. */}}
{{- $image := dict "repository" "registry.k8s.io/sig-storage/csi-resizer" "tag" "v2.2.0" "pullPolicy" "IfNotPresent" }}
{{- $values := .Values.claims.resizer | default dict }}
{{- $image = merge (dict) ($values.image | default dict) $image }}
{{- $name := printf "%s-resizer" (include "bulkhead.fullname" . | trunc 55 | trimSuffix "-") }}
{{- $selector := dict "app.kubernetes.io/name" "bulkhead-resizer" "app.kubernetes.io/instance" .Release.Name }}
{{- $labels := merge (dict) $selector (include "bulkhead.labels" . | fromYaml) }}
{{- $metadata := dict "name" $name "labels" $labels }}
{{- $namespaced := merge (dict "namespace" .Release.Namespace) $metadata }}
# One external-resizer serves the cluster. It only passes a claim's new request on to kubelet, which calls its own node's
# driver. It asks the driver beside it what that can do, and nothing else.
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- toYaml $namespaced | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (dict) $labels (.Values.podLabels | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- /* Not the driver's: with those it would stay on a node that is drained or dead. */}}
      {{- with $values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        {{- include "bulkhead.affinity" . | nindent 8 }}
      containers:
        - name: resizer
          image: {{ include "bulkhead.image" (list $image "") | quote }}
          imagePullPolicy: {{ $image.pullPolicy }}
          # The second spares it a watch on every pod.
          args: [--csi-address=/csi/csi.sock, --handle-volume-inuse-error=false]
          {{- with $values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            {{- include "bulkhead.provisioner.securityContext" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: socket-dir
              mountPath: /csi
      volumes:
        - name: socket-dir
          hostPath: {path: {{ printf "%s/plugins/%s" (clean .Values.kubeletDir) .Values.driverName | quote }}, type: DirectoryOrCreate}
---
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
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattributesclasses], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
