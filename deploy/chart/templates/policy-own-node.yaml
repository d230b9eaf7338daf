{{- if and .Values.scheduling.enabled (include "bulkhead.policy.canValidate" .) }}
{{- $resource := printf "%s/disk" .Values.driverName }}
# RBAC can only grant the status of every node. This narrows it to one field of the driver pod's own node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "bulkhead.policy.metadata" (list . "own-node") }}
spec:
  {{- include "bulkhead.policy.ownNodeOnly" (list . "nodes/status" "UPDATE" "request.name") | nindent 2 }}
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
