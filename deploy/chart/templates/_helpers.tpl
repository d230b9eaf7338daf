{{- define "bulkhead.fullname" -}}
{{- $name := contains "bulkhead" .Release.Name | ternary .Release.Name (printf "%s-bulkhead" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "bulkhead.serviceAccountName" -}}
{{- include "bulkhead.fullname" . -}}
{{- end -}}

{{- define "bulkhead.selectorLabels" -}}
app.kubernetes.io/name: bulkhead
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "bulkhead.labels" -}}
{{ include "bulkhead.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end -}}

{{/* The metadata of a namespaced object. Takes the root context and a map of further labels. */}}
{{- define "bulkhead.metadata" -}}
{{- $root := first . -}}
name: {{ include "bulkhead.fullname" $root }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- merge (include "bulkhead.labels" $root | fromYaml) (last . | default dict) | toYaml | nindent 2 }}
{{- end -}}

{{/* YAML reads a bare `off` as false. */}}
{{- define "bulkhead.eviction" -}}
{{- .Values.eviction | default "off" -}}
{{- end -}}

{{/* A reference to an image. Takes (list IMAGE DEFAULT-TAG). A runtime ignores the tag where there is a digest. */}}
{{- define "bulkhead.image" -}}
{{- $image := first . -}}
{{ $image.repository }}{{ with $image.tag | default (last .) }}:{{ . }}{{ end }}{{ with $image.digest }}@{{ . }}{{ end }}
{{- end -}}

{{- define "bulkhead.dataDir" -}}
{{- $kubeletDir := clean .Values.kubeletDir -}}
{{- $dataDir := .Values.dataDir | default (printf "%s/bulkhead" $kubeletDir) | clean -}}
{{- if hasPrefix (printf "%s/" $dataDir) (printf "%s/" $kubeletDir) -}}
{{- fail (printf "dataDir %s holds kubeletDir; give it a directory of its own, such as %s/bulkhead" $dataDir $dataDir) -}}
{{- end -}}
{{- $dataDir -}}
{{- end -}}

{{/* Binds the role that is named after the release. Takes the root context and "Role" or "ClusterRole". */}}
{{- define "bulkhead.binding" -}}
{{- $root := first . -}}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ last . }}
  name: {{ include "bulkhead.fullname" $root }}
subjects:
  - kind: ServiceAccount
    name: {{ include "bulkhead.serviceAccountName" $root }}
    namespace: {{ $root.Release.Namespace | quote }}
{{- end -}}
