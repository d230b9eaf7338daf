{{- if and .Values.scheduling.enabled .Values.scheduling.addRequests }}
{{- $apiVersion := include "bulkhead.policy.mutatingApiVersion" . }}
{{- if not $apiVersion }}
{{- fail (printf "scheduling.enabled needs the MutatingAdmissionPolicy API, which this cluster (%s) does not serve. It is on from Kubernetes 1.36, and behind a feature gate from 1.32. Turn it on, or set scheduling.addRequests=false and have pods request %s/disk themselves: see docs/capacity.md. %s" .Capabilities.KubeVersion.Version .Values.driverName (include "bulkhead.policy.templateHint" .)) }}
{{- end }}
{{- $resource := printf "%s/disk" .Values.driverName }}
# Raises the first container's request until the pod requests what its Disk volumes are charged.
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicy
{{ include "bulkhead.policy.metadata" (list . "add-request") }}
spec:
  # A pod that this fails on is still held to its charge by the policy that checks requests.
  failurePolicy: Ignore
  # A webhook or another policy may add a volume after this has run. A policy that its matchConditions skipped is not
  # invoked again, so the condition is in the mutation.
  reinvocationPolicy: IfNeeded
  {{- include "bulkhead.policy.matchCountedPods" . | nindent 2 }}
  mutations:
    # An apply configuration would fail on a pod that repeats a port or an environment variable.
    - patchType: JSONPatch
      jsonPatch:
        {{- /* In v1alpha1 a mutation cannot use the policy's variables, so each is bound in the expression itself. */}}
        {{- $variables := include "bulkhead.policy.chargeVariables" . | fromYamlArray }}
        expression: |-
          !{{ include "bulkhead.cel.hasCountedVolumes" . }} ? [] :
          {{- range $variables }}
          [{{ regexReplaceAll `variables\.(\w+)([.[])` .expression "$1$2" | indent 10 | trim }}].map({{ .name }},
          {{- end }}
          [requests[0][0] + charge - requested].map(n, {{ include "bulkhead.cel.asQuantity" "n" }}).map(raised,
          ['requests', 'limits'].filter(field, requested < charge).map(field,
            field in dyn(object.spec.containers[0].resources) ?
              JSONPatch{
                op: 'add',
                path: '/spec/containers/0/resources/' + field + '/' + jsonpatch.escapeKey('{{ $resource }}'),
                value: raised
              } :
              JSONPatch{op: 'add', path: '/spec/containers/0/resources/' + field, value: {'{{ $resource }}': raised}}
          ))[0]{{ repeat (len $variables) ")[0]" }}
---
{{ include "bulkhead.policy.mutatingBinding" (list . "add-request") }}
{{- end }}
