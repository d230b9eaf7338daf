{{- if include "bulkhead.policy.readsNamespaces" . }}
{{- $key := printf "%s/max-size" .Values.driverName }}
{{- $spec := include "bulkhead.cel.podSpec" "object" }}
{{- $mostVolumes := include "bulkhead.cel.mostVolumes" . }}
# Refuses a volume above the annotation {{ $key }} of its namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "bulkhead.policy.metadata" (list . "max-size") }}
spec:
  # The driver knows nothing of this limit. Where there is none, no volume is read, so nothing can fail.
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      {{- include "bulkhead.policy.workloadRules" . | nindent 6 }}
  matchConditions:
    - name: has-new-or-changed-volumes-or-too-many-to-tell
      expression: |-
        request.kind.kind == 'Pod' && size(dyn(object).spec.?volumes.orValue([])) > {{ $mostVolumes }} ||
        {{- include "bulkhead.cel.hasChangedVolumes" . | nindent 8 }}
  variables:
    {{- include "bulkhead.policy.maxSizeVariables" . | nindent 4 }}
    {{- include "bulkhead.policy.volumeVariables" (list . (include "bulkhead.cel.volumesIn" (list . $spec)) list) | nindent 4 }}
  validations:
    - expression: |-
        variables.maxSize < 0 || request.kind.kind != 'Pod' || size(dyn(object).spec.volumes) <= {{ $mostVolumes }} ||
        !dyn(object).spec.volumes.exists(v, {{ include "bulkhead.cel.isOwn" . }})
      message: the pod has too many volumes to hold against its namespace's {{ $key }}; give it at most {{ $mostVolumes }}
    - expression: variables.maxSize < 0 || variables.volumes.all(v, v.size <= variables.maxSize)
      messageExpression: |-
        [variables.volumes.filter(v, v.size > variables.maxSize)[0]].map(v, 'volume "' + v.name + '": ' +
          {{- include "bulkhead.cel.aboutSize" . | nindent 10 }} + variables.aboveMaxSize)[0]
---
{{ include "bulkhead.policy.binding" (list . "Deny" "max-size") }}
{{- end }}
