{{- if include "bulkhead.policy.readsNamespaces" . }}
{{- $driver := .Values.driverName }}
{{- $smallest := (include "bulkhead.table.smallestSizeText" . | fromJson).ext4 }}
# Warns whoever gives a namespace a label or an annotation that will not do what they meant.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "bulkhead.policy.metadata" (list . "namespace") }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [CREATE, UPDATE], scope: "*"}
  variables:
    - name: adopt
      expression: object.metadata.?labels[?'{{ $driver }}/adopt'].orValue('none')
    {{- range list "default" "max" }}
    - name: {{ . }}Size
      expression: {{ include "bulkhead.cel.stripped" (printf "object.metadata.?annotations[?'%s/%s-size']" $driver .) }}
    {{- end }}
    - name: headroom
      expression: {{ include "bulkhead.cel.stripped" (printf "object.metadata.?annotations[?'%s/headroom']" $driver) }}
  validations:
    - expression: variables.adopt == 'none' || variables.adopt in {{ include "bulkhead.table.adoptModes" . }}
      messageExpression: |-
        '{{ $driver }}/adopt: "' + variables.adopt + '" adopts nothing; write all, sized or whole-pod'
    - expression: "!object.metadata.?annotations[?'{{ $driver }}/adopt'].hasValue()"
      message: {{ $driver }}/adopt does nothing as an annotation; make it a label
    {{- if not (include "bulkhead.adopts" .) }}
    - expression: |-
        !(variables.adopt in {{ include "bulkhead.table.adoptModes" . }})
      message: the chart adopts nothing, since adopt.enabled is off or the cluster lacks MutatingAdmissionPolicy; turn that on, or install the Kyverno policy
    {{- end }}
    {{- if not (.Values.layers).enabled }}
    - expression: variables.adopt != 'whole-pod'
      message: whole-pod bounds only emptyDirs, since the chart's layers.enabled is off; turn that on, or write all
    {{- end }}
    - expression: "!object.metadata.?labels[?'{{ $driver }}/headroom'].hasValue()"
      message: {{ $driver }}/headroom does nothing as a label; make it an annotation
    - expression: |-
        variables.headroom.matches(r'^([0-9]{1,6}(\.[0-9]{1,6})? ?%)?$') ||
        {{ include "bulkhead.cel.isQuantity" "variables.headroom" }} &&
        (quantity(variables.headroom) == quantity('0') || quantity(variables.headroom).isGreaterThan(quantity('4095')))
      message: {{ $driver }}/headroom is ignored; write a share such as 50%, a quantity such as 1Gi, or 0
    {{- range $kind := list "default" "max" }}
    {{- $key := printf "%s/%s-size" $driver $kind }}
    {{- $text := printf "variables.%sSize" $kind }}
    - expression: "!object.metadata.?labels[?'{{ $key }}'].hasValue()"
      message: {{ $key }} does nothing as a label; make it an annotation
    - expression: |-
        {{ $text }} == '' || {{ include "bulkhead.cel.isQuantity" $text }}
      messageExpression: |-
        '{{ $key }} is ignored: ' + {{ include "bulkhead.cel.quoted" $text }} +
        {{- include "bulkhead.cel.notAQuantity" $text | nindent 8 }}
    - expression: |-
        !{{ include "bulkhead.cel.isQuantity" $text }} ||
        !quantity({{ $text }}).isLessThan(quantity('{{ $smallest }}'))
      message: {{ $key }} is below {{ $smallest }}, the smallest Disk volume; write a quantity with its unit, such as 10Gi
    {{- end }}
---
{{ include "bulkhead.policy.binding" (list . "Warn" "namespace") }}
{{- end }}
