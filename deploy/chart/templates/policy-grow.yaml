{{- /* The entries of an annotation, each as its stripped parts. */}}
{{- define "bulkhead.cel.growEntries" -}}
{{ . }}.split(',').filter(entry, entry.matches(r'[^ \t-\r]'))
  .map(entry, entry.split('=').map(part, {{ include "bulkhead.cel.stripped" "optional.of(part)" }}))
{{- end }}

{{- /* The annotation in `object` or `oldObject`, or in its pod template. Takes (list KEY OBJECT). */}}
{{- define "bulkhead.cel.growText" -}}
string((request.kind.group == '' ? dyn({{ last . }}) :
  request.kind.kind == 'CronJob' ? dyn({{ last . }}).spec.jobTemplate.spec.template : dyn({{ last . }}).spec.template)
.?metadata.?annotations[?'{{ first . }}'].orValue(''))
{{- end }}

{{- $grows := include "bulkhead.grows" . }}
{{- $canValidate := include "bulkhead.policy.canValidate" . }}
{{- if and $grows (not $canValidate) }}
{{- fail (printf "growth.enabled needs Kubernetes 1.30 or later, where a policy can check who asks for growth; this cluster has %s" .Capabilities.KubeVersion.Version) }}
{{- end }}
{{- if and $canValidate (or $grows .Values.validation.enabled) }}
{{- $key := printf "%s/grow" .Values.driverName }}
{{- $longest := include "bulkhead.table.longestGrowAnnotation" . }}
{{- $most := include "bulkhead.table.mostGrowEntries" . }}
# Growth escapes quota, so only those with the right may write {{ $key }}.
# It is refused while growth is off too, or it would take effect unchecked when that is turned on.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "bulkhead.policy.metadata" (list . "grow") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A status update can change annotations, and those of a binding are copied to its pod.
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status, pods/binding, bindings], operations: [CREATE, UPDATE], scope: "*"}
      {{- include "bulkhead.policy.workloadRules" . | splitList "\n" | rest | join "\n" | nindent 6 }}
  matchConditions:
    - name: has-a-new-or-changed-annotation
      expression: |-
        [
          {{- include "bulkhead.cel.growText" (list $key "object") | nindent 10 }}
        ].all(text, text != '' && (oldObject == null || text !=
          {{- include "bulkhead.cel.growText" (list $key "oldObject") | nindent 10 }}))
  {{- if not $grows }}
  validations:
    - expression: "false"
      reason: Forbidden
      message: growth is off on this cluster; remove {{ $key }}, or have the chart value growth.enabled turned on
  {{- else }}
  variables:
    {{- include "bulkhead.policy.maxSizeVariables" . | nindent 4 }}
    - name: text
      expression: |-
        {{- include "bulkhead.cel.growText" (list $key "object") | nindent 8 }}
    - name: entries
      expression: |-
        request.kind.kind != 'Pod' || size(variables.text) > {{ $longest }} ? [] :
        {{- include "bulkhead.cel.growEntries" "variables.text" | nindent 8 }}
    - name: before
      expression: |-
        [oldObject == null ? '' :
          {{- include "bulkhead.cel.growText" (list $key "oldObject") | nindent 10 }}
        ].map(text, size(text) > {{ $longest }} ? [] :
          {{- include "bulkhead.cel.growEntries" "text" | nindent 10 }})[0]
    # Only these are checked further, so that a limit lowered since does not hold up another volume.
    - name: changed
      expression: variables.entries.filter(e, size(variables.entries) <= {{ $most }} && size(e) == 2 && !(e in variables.before))
    {{- $named := printf "(request.kind.kind != 'Pod' ? [] : %s.filter(v, variables.changed.exists(e, e[0] == v.name)))" (include "bulkhead.cel.volumesIn" (list . "dyn(object).spec")) }}
    {{- include "bulkhead.policy.volumeVariables" (list . $named (list "reserve")) | nindent 4 }}
    # Those that may be adopted. The driver knows which are, and their sizes.
    - name: emptyDirs
      expression: |-
        request.kind.kind != 'Pod' || !dyn(object).spec.?volumes.orValue([]).exists(v, v.name == '{{ include "bulkhead.gate.name" . }}') ? [] :
        dyn(object).spec.volumes.filter(v, has(v.emptyDir) && v.emptyDir.?medium.orValue('') == '').map(v, string(v.name))
    - name: wishes
      expression: |-
        variables.changed.filter(e, {{ include "bulkhead.cel.isQuantity" "e[1]" }}).map(e, {
          'name': dyn(e[0]),
          'text': dyn(e[1]),
          'volume': dyn(variables.volumes.filter(v, v.name == e[0])),
          'size': dyn({{ include "bulkhead.cel.roundedUp" (list "e[1]" 4096) | indent 12 | trim }})
        })
  validations:
    - expression: request.kind.kind == 'Pod'
      messageExpression: |-
        '{{ $key }} is for a pod, not for a ' + request.kind.kind + "; remove it, and raise the volume's size instead"
    - expression: authorizer.group('{{ .Values.driverName }}').resource('volumes').namespace(request.namespace).check('grow').allowed()
      reason: Forbidden
      messageExpression: |-
        strings.quote(request.userInfo.username) + ' may not grow volumes in ' + request.namespace +
        '; ask an admin to bind the ClusterRole {{ include "bulkhead.fullname" . }}-grow to them there'
    - expression: size(variables.text) <= {{ $longest }} && size(variables.entries) <= {{ $most }}
      message: {{ $key }} is too long; name at most {{ $most }} volumes, in at most {{ $longest }} characters
    {{- range include "bulkhead.policy.growRules" . | fromYamlArray }}
    - expression: |-
        !variables.{{ .among }}.exists(e, {{ .refuse | indent 8 | trim }})
      messageExpression: |-
        [variables.{{ .among }}.filter(e, {{ .refuse | indent 8 | trim }})[0]]
        .map(e, '{{ $key }}: ' +
          {{- .message | nindent 10 }})[0]
    {{- end }}
  {{- end }}
---
{{ include "bulkhead.policy.binding" (list . "Deny" "grow") }}
{{- end }}
{{- if $grows }}
---
# Bind this, in a namespace or everywhere, to those who may grow volumes. They also need the right to patch pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "bulkhead.policy.metadata" (list . "grow") }}
rules:
  - {apiGroups: [{{ .Values.driverName | quote }}], resources: [volumes], verbs: [grow]}
{{- end }}
