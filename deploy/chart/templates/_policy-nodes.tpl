{{/* What the policies share that confine each driver to its own node. */}}

{{- /* Whether two maps are equal apart from some keys. Takes (list NEW OLD KEYS). */}}
{{- define "bulkhead.cel.sameExcept" -}}
[[dyn({{ index . 0 }}), dyn({{ index . 1 }})]].all(pair, pair.all(side, side.all(key,
  key in {{ last . }} || key in pair[0] && key in pair[1] && pair[0][key] == pair[1][key])))
{{- end }}

{{/*
A spec that keeps the driver to its own node. It ends in `validations`, so more can follow.
Takes (list $ RESOURCE OPERATION NODE), where NODE is an expression for the name of the node that the request affects.
*/}}
{{- define "bulkhead.policy.ownNodeOnly" -}}
failurePolicy: Fail
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [{{ index . 1 }}], operations: [{{ index . 2 }}], scope: "*"}
matchConditions:
  - name: is-driver
    expression: request.userInfo.username == 'system:serviceaccount:{{ (first .).Release.Namespace }}:{{ include "bulkhead.serviceAccountName" (first .) }}'
validations:
  - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [{{ last . }}]
    reason: Forbidden
    message: a driver pod may change only the node that its token is bound to
{{- end }}
