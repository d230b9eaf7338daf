{{- if include "bulkhead.adopts" . }}
{{- $driver := .Values.driverName }}
# Lets the manifest of an adopted pod be applied again. That would put its emptyDirs back, and a pod's volumes cannot
# change. It goes by the pod's label, so it outlasts the namespace's.
apiVersion: {{ include "bulkhead.adopt.apiVersion" . }}
kind: MutatingAdmissionPolicy
{{ include "bulkhead.policy.metadata" (list . "keep-adopted") }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  matchConstraints:
    objectSelector:
      matchLabels: {{ "{" }}{{ $driver }}/adopted: "true"}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  variables:
    - name: record
      expression: |-
        {{- include "bulkhead.adopt.record" (list . "oldObject") | nindent 8 }}
    - name: adopted
      expression: |-
        oldObject.spec.?volumes.orValue([]).transformMapEntry(index, v, {{ include "bulkhead.cel.isOwn" . }}, {v.name: v})
    # Only those that are as they were. A real change is refused, as it is without adoption.
    - name: putBack
      expression: |-
        object.spec.?volumes.orValue([]).filter(v,
          has(v.emptyDir) && v.name in variables.adopted && v.emptyDir.?medium.orValue('') == '' &&
          variables.record[?v.name].orValue('') == string(v.emptyDir.?sizeLimit.orValue('unsized'))
        ).map(v, v.name)
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          size(variables.putBack) == 0 ? [] : [JSONPatch{
            op: 'add',
            path: '/spec/volumes',
            value: object.spec.volumes.map(v, v.name in variables.putBack ? variables.adopted[v.name] : v)
          }]
---
{{ include "bulkhead.policy.mutatingBinding" (list . "keep-adopted") }}
{{- end }}
