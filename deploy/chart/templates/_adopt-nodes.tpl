{{/*
Where the chart keeps the driver off some Linux nodes. Nothing steers a pod away from a node without the driver, and to
steer it here could leave it no node at all. So a pod is adopted only if its own spec keeps it to the driver's nodes.
*/}}

{{/* What a node's labels must meet to get the driver, as JSON: alternative lists of requirements. Empty for any node. */}}
{{- define "bulkhead.adopt.driverTerms" -}}
{{- $selected := list -}}
{{- range $key, $value := .Values.nodeSelector -}}
{{- $selected = append $selected (dict "key" $key "operator" "In" "values" (list $value)) -}}
{{- end -}}
{{- /* Pods for other nodes than these are left alone in any case. */ -}}
{{- $given := append (include "bulkhead.machines" . | fromJsonArray) (dict "key" "kubernetes.io/os" "operator" "In" "values" (list "linux")) -}}
{{- $terms := list -}}
{{- range include "bulkhead.nodeTerms" . | fromJsonArray -}}
{{- $term := list -}}
{{- range concat $selected (.matchExpressions | default list) (.matchFields | default list) -}}
{{- if not (has . $given) }}{{ $term = append $term . }}{{ end -}}
{{- end -}}
{{- $terms = append $terms $term -}}
{{- end -}}
{{- if not (has list $terms) }}{{ toJson $terms }}{{ end -}}
{{- end }}

{{/* Empty where the driver tolerates every taint. */}}
{{- define "bulkhead.adopt.heedsTaints" -}}
{{- $heeds := "true" -}}
{{- range .Values.tolerations -}}
{{- if and (eq (toString .operator) "Exists") (not .key) (not .effect) }}{{ $heeds = "" }}{{ end -}}
{{- end -}}
{{- $heeds -}}
{{- end }}

{{/* Empty where every Linux node gets the driver. */}}
{{- define "bulkhead.adopt.someNodesOnly" -}}
{{- if or (include "bulkhead.adopt.driverTerms" .) (include "bulkhead.adopt.heedsTaints" .) }}true{{ end }}
{{- end }}

{{/* A flat object as a CEL map, whose values may differ in type. */}}
{{- define "bulkhead.cel.object" -}}
{{- $fields := list -}}
{{- range $name, $value := . }}{{ $fields = append $fields (printf "%q: dyn(%s)" $name (toJson $value)) }}{{ end -}}
{{- printf "{%s}" (join ", " $fields) -}}
{{- end }}

{{/* Policy variables, ending in `staysWithDriver` and `hasRoomForAnnotation`. They read `nodeTerms` and `annotations`. */}}
{{- define "bulkhead.adopt.nodeVariables" -}}
- name: driverTerms
  expression: |-
    [
      {{- range include "bulkhead.adopt.driverTerms" . | default "[[]]" | fromJsonArray }}
      dyn([{{ range . }}{{ include "bulkhead.cel.object" . }}, {{ end }}]),
      {{- end }}
    ]
- name: driverTolerations
  expression: |-
    dyn([
      {{- range .Values.tolerations }}
      {{ merge (pick . "key" "operator" "value" "effect") (dict "key" "" "operator" "" "value" "" "effect" "") | toJson }},
      {{- end }}
    ])
# However the pod's own requirements are met, one of the driver's terms is met too.
- name: meetsLabels
  expression: |-
    variables.nodeTerms.all(term, variables.driverTerms.exists(needs, needs.all(need, term.exists(given,
      given == need || given.key == need.key && given.operator == 'In' && (
        need.operator == 'Exists' ||
        need.operator == 'In' && given.values.all(value, value in need.values) ||
        need.operator == 'NotIn' && !given.values.exists(value, value in need.values))))))
# A pod that names its node passes the scheduler by, and with it most taints. A DaemonSet tolerates a node's conditions.
- name: meetsTaints
  expression: |-
    (has(object.spec.nodeName) ? [dyn({'operator': 'Exists'})] : object.spec.?tolerations.orValue([])).all(own,
      own.?key.orValue('').startsWith('node.kubernetes.io/') || own.?effect.orValue('') == 'PreferNoSchedule' ||
      variables.driverTolerations.exists(its,
        (its.key == '' || its.key == own.?key.orValue('')) && (its.effect == '' || its.effect == own.?effect.orValue('')) &&
        (its.operator == 'Exists' || own.?operator.orValue('') != 'Exists' && its.value == own.?value.orValue(''))))
- name: staysWithDriver
  expression: variables.meetsLabels && variables.meetsTaints
# A pod's annotations may have 256 KiB in all.
- name: hasRoomForAnnotation
  expression: variables.annotations.transformList(key, value, size(key) + size(bytes(value))).sum() < 262000
{{- end }}
