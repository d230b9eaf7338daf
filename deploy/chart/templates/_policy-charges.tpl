{{/* What the policy that adds a pod's request shares with the one that checks it. */}}

{{/* New pods in the namespaces that are counted. */}}
{{- define "bulkhead.policy.matchCountedPods" -}}
matchConstraints:
  {{- with .Values.scheduling.namespaceSelector }}
  namespaceSelector:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  resourceRules:
    # A pod's volumes and extended resources never change afterwards.
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: "*"}
{{- end }}

{{/* Whether the volume `v` may have a charge. An unreserved one has none, but only where it is allowed at all. */}}
{{- define "bulkhead.cel.isCounted" -}}
{{ include "bulkhead.cel.isOwn" . }}
{{- if (.Values.unreserved).enabled }} && {{ include "bulkhead.cel.stripped" "v.csi.?volumeAttributes.?reserve" }} != 'false'{{ end }}
{{- end }}

{{- define "bulkhead.cel.hasCountedVolumes" -}}
object.spec.?volumes.orValue([]).exists(v, {{ include "bulkhead.cel.isCounted" . }})
{{- end }}

{{/* A count of bytes as a quantity string, which the API server shortens to the largest unit that is exact. */}}
{{- define "bulkhead.cel.asQuantity" -}}
({{ . }} % 1048576 == 0 ? string({{ . }} / 1048576) + 'Mi' : {{ . }} % 1024 == 0 ? string({{ . }} / 1024) + 'Ki' : string({{ . }}))
{{- end }}

{{/*
Policy variables, in bytes:
  charge     of the pod's volumes. One with no readable size costs nothing, since the driver refuses it.
  requests   three lists: of the containers, the sidecars, and all init containers. An unreadable one counts as too
             large. A whole number fails isInteger() only with a binary suffix, so it is a multiple of 1024.
  requested  by the containers that run together, which is what the scheduler adds up.
*/}}
{{- define "bulkhead.policy.chargeVariables" -}}
{{- $most := include "bulkhead.cel.mostBytes" . -}}
{{- $counted := printf "%s.filter(v, %s)" (include "bulkhead.cel.readableVolumes" "object.spec") (include "bulkhead.cel.isCounted" .) -}}
{{ include "bulkhead.policy.volumeVariables" (list . $counted list) }}
- name: charge
  expression: |-
    [variables.volumes.map(v, v.size < 0 || v.fs == 'tmpfs' ? 0 : int(v.size) +
      {{ include "bulkhead.table.overhead" . }}[v.fs == 'xfs' ? 'xfs' : 'ext4']).sum()]
      .map(total, total < {{ $most }} ? total : {{ $most }})[0]
- name: requests
  expression: |-
    [
      dyn(object.spec.containers),
      dyn(object.spec.?initContainers.orValue([]).filter(c, c.?restartPolicy.orValue('') == 'Always')),
      dyn(object.spec.?initContainers.orValue([]))
    ].map(containers, containers
      .map(c, string(c.?resources.?requests[?'{{ .Values.driverName }}/disk'].orValue('0')))
      .map(text,
        !{{ include "bulkhead.cel.isAnyQuantity" "text" }} ||
        quantity(text).isGreaterThan(quantity('{{ $most }}')) ? {{ $most }} + 1 :
        quantity(text).isInteger() ? quantity(text).asInteger() :
        int(quantity(text).asApproximateFloat() / 1024.0 + 0.5) * 1024))
- name: requested
  expression: variables.requests[0].sum() + variables.requests[1].sum()
{{- end }}
