{{- if (.Values.startupTaint).enabled }}
{{- if not (include "bulkhead.policy.canValidate" .) }}
{{- fail (printf "startupTaint.enabled needs Kubernetes 1.30 or later, where a policy can confine the driver's right to patch nodes; this cluster has %s" .Capabilities.KubeVersion.Version) }}
{{- end }}
{{- $taint := include "bulkhead.startupTaint" . }}
# RBAC can only grant every field of every node. This narrows it to removing one taint from the driver pod's own node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "bulkhead.policy.metadata" (list . "startup-taint") }}
spec:
  {{- include "bulkhead.policy.ownNodeOnly" (list . "nodes" "UPDATE" "request.name") | nindent 2 }}
    # The API server ignores a change of the status here.
    - expression: |-
        {{- include "bulkhead.cel.sameExcept" (list "object.metadata" "oldObject.metadata" "['managedFields']") | nindent 8 }} &&
        {{- include "bulkhead.cel.sameExcept" (list "object.spec" "oldObject.spec" "['taints']") | nindent 8 }} &&
        object.spec.?taints.orValue([]) == oldObject.spec.?taints.orValue([]).filter(taint, taint.key != '{{ $taint }}')
      reason: Forbidden
      message: a driver pod may only remove the taint {{ $taint }} from its node
---
{{ include "bulkhead.policy.binding" (list . "Deny" "startup-taint") }}
{{- end }}
