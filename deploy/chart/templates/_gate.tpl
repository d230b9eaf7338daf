{{/* The gate: the one inline volume that adoption adds to a pod. Its publish bounds the pod's emptyDirs. */}}

{{- define "bulkhead.gate.name" -}}
{{ replace "." "-" .Values.driverName | trunc 58 }}-gate
{{- end }}

{{/* CEL for its attributes, which are the settings of the variable `podNamespace`. */}}
{{- define "bulkhead.gate.attributes" -}}
{
  ?'adopt': variables.podNamespace.metadata.?labels[?'{{ .Values.driverName }}/adopt']
  {{- range include "bulkhead.table.namespaceAnnotations" . | fromJsonArray }},
  ?'{{ . }}': variables.podNamespace.metadata.?annotations[?'{{ $.Values.driverName }}/{{ . }}']
  {{- end }}
}
{{- end }}

{{/* CEL for the patches that take a gate, its mounts and its label out of the pod. */}}
{{- define "bulkhead.gate.removal" -}}
{{- $gate := include "bulkhead.gate.name" . -}}
{{- range list "containers" "initContainers" -}}
object.spec.?{{ . }}.orValue([]).transformList(index, c, c.?volumeMounts.orValue([]).exists(m, m.name == '{{ $gate }}'),
  JSONPatch{op: 'add', path: '/spec/{{ . }}/' + string(index) + '/volumeMounts', value: c.volumeMounts.filter(m, m.name != '{{ $gate }}')}) +
{{ end -}}
[
  JSONPatch{op: 'add', path: '/spec/volumes', value: object.spec.?volumes.orValue([]).filter(v, v.name != '{{ $gate }}')},
  JSONPatch{op: 'add', path: '/metadata/labels',
    value: object.metadata.?labels.orValue({}).transformMap(key, value, key != '{{ .Values.driverName }}/adopted', value)}
]
{{- end }}
