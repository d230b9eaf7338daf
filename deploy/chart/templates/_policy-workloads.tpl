{{/* What the policies share that look at volumes in pods and in the templates of workloads alike. */}}

{{/* The pod spec inside `object` or `oldObject`. */}}
{{- define "bulkhead.cel.podSpec" -}}
(request.kind.kind == 'Pod' ? dyn({{ . }}) :
  request.kind.kind == 'CronJob' ? dyn({{ . }}).spec.jobTemplate.spec.template : dyn({{ . }}).spec.template).spec
{{- end }}

{{- define "bulkhead.policy.workloadRules" -}}
- {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: "*"}
- {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets], operations: [CREATE, UPDATE], scope: "*"}
- {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE, UPDATE], scope: "*"}
{{- end }}

{{/* Whether the object has one of the driver's volumes. An update counts only if it changes one, so a finalizer can go. */}}
{{- define "bulkhead.cel.hasChangedVolumes" -}}
[
  {{- include "bulkhead.cel.volumesIn" (list . (include "bulkhead.cel.podSpec" "object")) | nindent 2 }}
].all(own, size(own) > 0 && (oldObject == null || own !=
  {{- include "bulkhead.cel.volumesIn" (list . (include "bulkhead.cel.podSpec" "oldObject")) | nindent 2 }}))
{{- end }}

{{- define "bulkhead.policy.matchChangedVolumes" -}}
matchConstraints:
  resourceRules:
    {{- include "bulkhead.policy.workloadRules" . | nindent 4 }}
matchConditions:
  - name: has-new-or-changed-volumes
    expression: |-
      {{- include "bulkhead.cel.hasChangedVolumes" . | nindent 6 }}
{{- end }}
