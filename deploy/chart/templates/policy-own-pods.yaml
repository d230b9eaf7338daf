{{- if include "bulkhead.policy.canValidate" . }}
# RBAC can only grant the deletion of every pod. This narrows it to the pods on the driver pod's own node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "bulkhead.policy.metadata" (list . "own-pods") }}
spec:
  {{- include "bulkhead.policy.ownNodeOnly" (list . "pods" "DELETE" "oldObject.spec.?nodeName.orValue('')") | nindent 2 }}
---
{{ include "bulkhead.policy.binding" (list . "Deny" "own-pods") }}
{{- end }}
