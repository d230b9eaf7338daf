{{- if include "bulkhead.adopts" . }}
# Takes the gate out of a copy of an adopted pod, in a namespace that adopts nothing.
apiVersion: {{ include "bulkhead.policy.mutatingApiVersion" . }}
kind: MutatingAdmissionPolicy
{{ include "bulkhead.policy.metadata" (list . "drop-gate") }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: {{ .Values.driverName }}/adopt, operator: NotIn, values: {{ include "bulkhead.table.adoptModes" . }} }
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: "*"}
  matchConditions:
    - name: has-a-gate
      expression: object.spec.?volumes.orValue([]).exists(v, v.name == '{{ include "bulkhead.gate.name" . }}')
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          {{- include "bulkhead.gate.removal" . | nindent 10 }}
---
{{ include "bulkhead.policy.mutatingBinding" (list . "drop-gate") }}
{{- end }}
