{{- $eviction := include "bulkhead.eviction" . }}
{{- if and .Values.validation.enabled (include "bulkhead.policy.canValidate" .) (ne $eviction "enforce") }}
# Warns at `kubectl apply` that evictAt will evict nothing on this cluster.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "bulkhead.policy.metadata" (list . "evict-at") }}
spec:
  failurePolicy: Ignore
  {{- include "bulkhead.policy.matchChangedVolumes" . | nindent 2 }}
  variables:
    - name: marked
      expression: |-
        {{- include "bulkhead.cel.volumesIn" (list . (include "bulkhead.cel.podSpec" "object")) | nindent 8 }}
        .filter(v, {{ include "bulkhead.cel.stripped" "v.csi.?volumeAttributes.?evictAt" }} != '')
  validations:
    - expression: size(variables.marked) == 0
      messageExpression: |-
        'volume "' + variables.marked[0].name + '": evictAt {{ eq $eviction "warn" | ternary "only gives an event" "does nothing" }}, ' +
        "because the chart's value eviction is {{ $eviction }}; to have the pod evicted, ask the admin for eviction=enforce"
---
{{ include "bulkhead.policy.binding" (list . "Warn" "evict-at") }}
{{- end }}
