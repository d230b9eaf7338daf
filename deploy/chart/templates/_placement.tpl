{{/* The terms of the required node affinity in the value `affinity`, as JSON. With none given, one that any node meets. */}}
{{- define "bulkhead.nodeTerms" -}}
{{- $required := (.Values.affinity).nodeAffinity | default dict | dig "requiredDuringSchedulingIgnoredDuringExecution" dict -}}
{{- ($required).nodeSelectorTerms | default (list dict) | toJson -}}
{{- end -}}

{{/*
What a node meets that is a machine, as JSON. The driver tolerates every taint, so it would otherwise get a pod on each
Fargate or virtual node, which stays Pending and holds up every upgrade.
*/}}
{{- define "bulkhead.machines" -}}
[
  {"key": "eks.amazonaws.com/compute-type", "operator": "NotIn", "values": ["fargate"]},
  {"key": "type", "operator": "NotIn", "values": ["virtual-kubelet"]}
]
{{- end -}}

{{/* The value `affinity`, narrowed to machines. */}}
{{- define "bulkhead.affinity" -}}
{{- $machines := include "bulkhead.machines" . | fromJsonArray -}}
{{- $terms := include "bulkhead.nodeTerms" . | fromJsonArray -}}
{{- range $terms -}}
{{- $_ := set . "matchExpressions" (concat (.matchExpressions | default list) $machines) -}}
{{- end -}}
{{- $affinity := .Values.affinity | default dict | deepCopy -}}
{{- $nodes := $affinity.nodeAffinity | default dict -}}
{{- $_ := set $nodes "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) -}}
{{- set $affinity "nodeAffinity" $nodes | toYaml -}}
{{- end -}}

{{/* The key of the taint that keeps pods off a new node. */}}
{{- define "bulkhead.startupTaint" -}}
{{ .Values.driverName }}/agent-not-ready
{{- end -}}
