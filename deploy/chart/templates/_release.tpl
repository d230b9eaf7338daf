{{/* Where the release runs, which policies it needs and how it adopts, as JSON for `kubectl bulkhead`. */}}
{{- define "bulkhead.release" -}}
{{- $values := include "bulkhead.adopt.values" . | fromJson -}}
{{- $adopt := merge (include "bulkhead.adopt.settings" . | fromJson) (dict
  "enabled" (not (empty (include "bulkhead.adopts" .)))
  "largestSize" (include "bulkhead.adopt.largestSize" . | int64)
  "runtimeClasses" ($values.runtimeClasses | default list)
) -}}
{{- if include "bulkhead.adopt.someNodesOnly" . -}}
{{- $terms := include "bulkhead.adopt.driverTerms" . | default "[[]]" | fromJsonArray -}}
{{- $_ := set $adopt "placement" (dict "terms" $terms "tolerations" (.Values.tolerations | default list)) -}}
{{- end -}}
{{- $policies := list -}}
{{- range list "add-request" "adopt" "attributes" "check-request" "drop-gate" "gate" "grow" "max-claim-size" "max-size" "own-node" "own-pods" "startup-taint" -}}
{{- if include (printf "%s/policy-%s.yaml" $.Template.BasePath .) $ | trim -}}
{{- $policies = append $policies (printf "%s-%s" (include "bulkhead.fullname" $) .) -}}
{{- end -}}
{{- end -}}
{{- dict
  "name" .Release.Name
  "namespace" .Release.Namespace
  "daemonSet" (include "bulkhead.fullname" .)
  "policies" $policies
  "adopt" $adopt
  | toJson | replace "'" "''" -}}
{{- end }}
