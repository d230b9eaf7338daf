{{- /* The pod spec inside `object` or `oldObject`. */}}
{{- define "bulkhead.cel.podSpec" -}}
(request.kind.kind == 'Pod' ? dyn({{ . }}) :
  request.kind.kind == 'CronJob' ? dyn({{ . }}).spec.jobTemplate.spec.template : dyn({{ . }}).spec.template).spec
{{- end }}

{{- if and .Values.validation.enabled (include "bulkhead.policy.canValidate" .) }}
{{- $spec := include "bulkhead.cel.podSpec" "object" }}
# Refuses at `kubectl apply` the volumes that the driver would refuse on the node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "bulkhead.policy.metadata" (list . "attributes") }}
spec:
  # The driver checks again, so what cannot be evaluated here is left to it.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets], operations: [CREATE, UPDATE]}
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: has-new-or-changed-volumes
      expression: |-
        [
          {{- include "bulkhead.cel.volumesIn" (list . $spec) | nindent 10 }}
        ].all(own, size(own) > 0 && (oldObject == null || own !=
          {{- include "bulkhead.cel.volumesIn" (list . (include "bulkhead.cel.podSpec" "oldObject")) | nindent 10 }}))
  variables:
    - name: podInfo
      expression: "['pod.name', 'pod.namespace', 'pod.uid', 'serviceAccount.name', 'ephemeral'].map(key, 'csi.storage.k8s.io/' + key)"
    - name: smallest
      expression: {{ include "bulkhead.table.smallestSize" . | squote }}
    {{- include "bulkhead.policy.volumeVariables" (list . $spec (include "bulkhead.table.keys" . | fromJsonArray)) | nindent 4 }}
  validations:
    {{- range include "bulkhead.policy.attributeRules" . | fromYamlArray }}
    - expression: |-
        !variables.volumes.exists(v, {{ .refuse | indent 8 | trim }})
      messageExpression: |-
        [variables.volumes.filter(v, {{ .refuse | indent 8 | trim }})[0]]
        .map(v, 'volume "' + v.name + '": ' +
          {{- .message | nindent 10 }})[0]
    {{- end }}
---
{{ include "bulkhead.policy.denyBinding" (list . "attributes") }}
{{- end }}
