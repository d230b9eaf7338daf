{{- if and .Values.validation.enabled (include "bulkhead.policy.canValidate" .) }}
{{- $volumes := include "bulkhead.cel.volumesIn" (list . (include "bulkhead.cel.podSpec" "object")) }}
# Refuses at `kubectl apply` the volumes that the driver would refuse on the node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "bulkhead.policy.metadata" (list . "attributes") }}
spec:
  # The driver checks again, so what cannot be evaluated here is left to it.
  failurePolicy: Ignore
  {{- include "bulkhead.policy.matchChangedVolumes" . | nindent 2 }}
  variables:
    - name: podInfo
      expression: "['pod.name', 'pod.namespace', 'pod.uid', 'serviceAccount.name', 'ephemeral'].map(key, 'csi.storage.k8s.io/' + key)"
    - name: smallest
      expression: {{ include "bulkhead.table.smallestSize" . | squote }}
    {{- include "bulkhead.policy.volumeVariables" (list . $volumes (include "bulkhead.table.keys" . | fromJsonArray)) | nindent 4 }}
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
{{ include "bulkhead.policy.binding" (list . "Deny" "attributes") }}
{{- end }}
