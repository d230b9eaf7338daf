{{- if include "bulkhead.policy.canValidate" . }}
{{- $gate := include "bulkhead.gate.name" . }}
# Refuses a gate that is not its namespace's. The driver takes a gate's word for that namespace's settings.
# The driver serves a gate whatever the values are, so no value turns this off.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "bulkhead.policy.metadata" (list . "gate") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: "*"}
  matchConditions:
    - name: has-a-gate
      expression: object.spec.?volumes.orValue([]).exists(v, v.name == '{{ $gate }}' && has(v.csi))
  variables:
    - name: podNamespace
      expression: dyn(namespaceObject)
    - name: settings
      expression: |-
        {{- include "bulkhead.gate.attributes" . | nindent 8 }}
  validations:
    - expression: |-
        variables.settings[?'adopt'].orValue('') in {{ include "bulkhead.table.adoptModes" . }} &&
        object.spec.volumes.all(v, v.name != '{{ $gate }}' || dyn(v.csi.?volumeAttributes.orValue({})) == variables.settings)
      message: the volume {{ $gate }} is for adoption to add, with its namespace's settings; remove it and its mount
---
{{ include "bulkhead.policy.binding" (list . "Deny" "gate") }}
{{- end }}
