{{/*
Which admission APIs the cluster serves, and the parts that every policy has.

Each resource rule spells out its default `scope`. Otherwise `kubectl apply` would patch the list of rules every time.
*/}}

{{/*
Empty where the cluster has no ValidatingAdmissionPolicy. Before 1.30 its CEL lacks functions that the policies use.
`helm template` knows a Kubernetes version but no kinds, so this and the next go by the version where that settles it.
*/}}
{{- define "bulkhead.policy.canValidate" -}}
{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}true{{ end }}
{{- end }}

{{/* Empty where the cluster has no MutatingAdmissionPolicy. */}}
{{- define "bulkhead.policy.mutatingApiVersion" -}}
{{- $served := list }}
{{- range list "v1" "v1beta1" "v1alpha1" }}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
{{- $served = append $served . }}
{{- end }}
{{- end }}
{{- if $served -}}
admissionregistration.k8s.io/{{ first $served }}
{{- else if semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version -}}
admissionregistration.k8s.io/v1
{{- end }}
{{- end }}

{{/* The last sentence of an error about a cluster without MutatingAdmissionPolicy. */}}
{{- define "bulkhead.policy.templateHint" -}}
`helm template` does not ask the cluster, so if that has the API, add --api-versions admissionregistration.k8s.io/{{ semverCompare ">=1.34.0-0" .Capabilities.KubeVersion.Version | ternary "v1beta1" "v1alpha1" }}/MutatingAdmissionPolicy
{{- end }}

{{/* The metadata of a policy and of its binding. Takes (list $ NAME). */}}
{{- define "bulkhead.policy.metadata" -}}
metadata:
  name: {{ include "bulkhead.fullname" (first .) }}-{{ last . }}
  labels:
    {{- include "bulkhead.labels" (first .) | nindent 4 }}
{{- end }}

{{/* The binding of a ValidatingAdmissionPolicy. Takes (list $ ACTION NAME), where ACTION is Deny or Warn. */}}
{{- define "bulkhead.policy.binding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "bulkhead.policy.metadata" . }}
spec:
  policyName: {{ include "bulkhead.fullname" (first .) }}-{{ last . }}
  validationActions: [{{ index . 1 }}]
{{- end }}

{{/* The binding of a MutatingAdmissionPolicy. Takes (list $ NAME). */}}
{{- define "bulkhead.policy.mutatingBinding" -}}
apiVersion: {{ include "bulkhead.policy.mutatingApiVersion" (first .) }}
kind: MutatingAdmissionPolicyBinding
{{ include "bulkhead.policy.metadata" . }}
spec:
  policyName: {{ include "bulkhead.fullname" (first .) }}-{{ last . }}
{{- end }}
