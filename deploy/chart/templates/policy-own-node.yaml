{{- /* Whether two maps are equal apart from some keys. Takes (list NEW OLD KEYS). */}}
{{- define "bulkhead.cel.sameExcept" -}}
[[dyn({{ index . 0 }}), dyn({{ index . 1 }})]].all(pair, pair.all(side, side.all(key,
  key in {{ last . }} || key in pair[0] && key in pair[1] && pair[0][key] == pair[1][key])))
{{- end }}

{{- if and .Values.scheduling.enabled (include "bulkhead.policy.canValidate" .) }}
{{- $resource := printf "%s/disk" .Values.driverName }}
# RBAC can only grant the status of every node. This narrows it to one field of the driver pod's own node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "bulkhead.policy.metadata" (list . "own-node") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes/status], operations: [UPDATE]}
  matchConditions:
    - name: is-driver
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "bulkhead.serviceAccountName" . }}'
  validations:
    - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [request.name]
      reason: Forbidden
      message: a driver pod may change only the node that its token is bound to
    # The status subresource ignores the spec, but lets labels, annotations and owners through.
    - expression: |-
        {{- include "bulkhead.cel.sameExcept" (list "object.metadata" "oldObject.metadata" "['managedFields']") | nindent 8 }} &&
        {{- include "bulkhead.cel.sameExcept" (list "object.status" "oldObject.status" "['capacity']") | nindent 8 }} &&
        {{- include "bulkhead.cel.sameExcept" (list "object.status.?capacity.orValue({})" "oldObject.status.?capacity.orValue({})" (printf "['%s']" $resource)) | nindent 8 }}
      reason: Forbidden
      message: a driver pod may change only {{ $resource }} in its node's status.capacity
---
{{ include "bulkhead.policy.binding" (list . "Deny" "own-node") }}
{{- end }}
