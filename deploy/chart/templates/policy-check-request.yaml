{{- if and .Values.scheduling.enabled (include "bulkhead.policy.canValidate" .) }}
{{- $resource := printf "%s/disk" .Values.driverName }}
{{- $mostVolumes := include "bulkhead.cel.mostVolumes" . }}
{{- $most := include "bulkhead.cel.mostBytes" . }}
# Refuses a pod that, after every mutation, requests less than its Disk volumes are charged.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "bulkhead.policy.metadata" (list . "check-request") }}
spec:
  # Otherwise a pod too large to evaluate would go uncounted.
  failurePolicy: Fail
  {{- include "bulkhead.policy.matchCountedPods" . | nindent 2 }}
  # No fault further down can touch any other pod.
  matchConditions:
    - name: has-volumes
      expression: |-
        {{- include "bulkhead.cel.hasCountedVolumes" . | nindent 8 }}
  variables:
    {{- include "bulkhead.policy.chargeVariables" . | nindent 4 }}
  validations:
    - expression: size(object.spec.volumes) <= {{ $mostVolumes }}
      message: the pod has too many volumes to add up; give it at most {{ $mostVolumes }}
    # The scheduler counts in 64 bits, so a huge request would wrap round to a small one.
    - expression: variables.requested <= {{ $most }} && variables.requests[2].sum() <= {{ $most }}
      message: the pod's request for {{ $resource }} is not between 0 and 8Pi; request what its volumes are charged
    - expression: variables.requested >= variables.charge
      messageExpression: |-
        [variables.charge].map(n, {{ include "bulkhead.cel.asQuantity" "n" }}).map(charge,
          "the pod's containers request less than the " + charge + ' that its Disk volumes are charged; ' +
          'give one of them `resources: {limits: {{ "{" }}{{ $resource }}: ' + charge + '}}`')[0]
---
{{ include "bulkhead.policy.binding" (list . "Deny" "check-request") }}
{{- end }}
