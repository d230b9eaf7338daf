{{/* What the policies share that read a namespace's annotations. */}}

{{/* Empty where they are not installed. */}}
{{- define "bulkhead.policy.readsNamespaces" -}}
{{- if or .Values.validation.enabled (include "bulkhead.adopts" .) }}{{ include "bulkhead.policy.canValidate" . }}{{ end }}
{{- end }}

{{/*
Policy variables:
  maxSize       the namespace's, in bytes, rounded up as a size is. -1 if it has none, or a malformed one.
  aboveMaxSize  the end of a message about a larger size.
*/}}
{{- define "bulkhead.policy.maxSizeVariables" -}}
{{- $key := printf "%s/max-size" .Values.driverName -}}
- name: maxSizeText
  expression: {{ include "bulkhead.cel.stripped" (printf "namespaceObject.metadata.?annotations[?'%s']" $key) }}
- name: maxSize
  expression: |-
    !{{ include "bulkhead.cel.isQuantity" "variables.maxSizeText" }} ? -1 :
    {{- include "bulkhead.cel.roundedUp" (list "variables.maxSizeText" 4096) | nindent 4 }}
- name: aboveMaxSize
  expression: |-
    " is above the namespace's {{ $key }}; ask for at most " + variables.maxSizeText
{{- end }}
