{{/* Empty where growth is off. */}}
{{- define "bulkhead.grows" -}}
{{- if (.Values.growth).enabled }}true{{ end }}
{{- end }}

{{/*
What is refused in the grow annotation. See bulkhead.volumes.request.grow. `refuse` is true of a bad `e` in the variable
`among`, and `message` says why.
*/}}
{{- define "bulkhead.policy.growRules" -}}
{{- $about := printf "'volume ' + %s + ': ' + %s" (include "bulkhead.cel.quoted" "e.name") (include "bulkhead.cel.quoted" "e.text") }}
- among: entries
  refuse: size(e) != 2 || '' in e
  message: |-
    [e.join('=')].map(text, {{ include "bulkhead.cel.quoted" "text" }})[0] + ' is not VOLUME=SIZE; write such as scratch=2Gi,cache=4Gi'
- among: entries
  refuse: size(variables.entries) <= {{ include "bulkhead.table.mostGrowEntries" . }} && !variables.entries.exists_one(other, other[0] == e[0])
  message: |-
    {{ include "bulkhead.cel.quoted" "e[0]" }} + ' is named twice; keep one'
- among: changed
  refuse: |-
    !{{ include "bulkhead.cel.isQuantity" "e[1]" }}
  message: |-
    'volume ' + {{ include "bulkhead.cel.quoted" "e[0]" }} + ': ' + {{ include "bulkhead.cel.quoted" "e[1]" }} +
    {{- include "bulkhead.cel.notAQuantity" "e[1]" | nindent 4 }}
- among: wishes
  refuse: size(e.volume) == 0 && !(e.name in variables.emptyDirs)
  message: |-
    {{ include "bulkhead.cel.quoted" "e.name" }} + ' is not an inline volume of {{ .Values.driverName }} in this pod; ' + [
      {{- include "bulkhead.cel.volumesIn" (list . "dyn(object).spec") | nindent 6 }}.map(v, string(v.name)) + variables.emptyDirs
    ].map(own, size(own) == 0 ? 'it has none, and a claim grows by its own storage request' :
      size(own) > 8 ? 'check the name' : 'name one of ' + own.join(', '))[0]
- among: wishes
  refuse: e.volume.exists(v, v.fs != 'tmpfs' && e.size < v.size) || e.size < {{ (include "bulkhead.table.smallestSize" . | fromJson).tmpfs }} || e.text.matches('^[0-9]{1,4}$')
  message: |-
    {{ $about }} + (e.text.matches('^[0-9]+$') ? ' counts bytes, and' : '') +
    ' is below its size, and a volume never shrinks; write the whole new size, such as 2Gi'
- among: wishes
  refuse: e.size == {{ include "bulkhead.cel.mostBytes" . }}
  message: |-
    {{ $about }} + ' is more than any node has; write the size that the pod needs'
- among: wishes
  refuse: variables.maxSize >= 0 && e.size > variables.maxSize
  message: |-
    {{ $about }} + variables.aboveMaxSize
{{- with .Values.maxVolumeSize }}
- among: wishes
  refuse: e.size > 0 && quantity(string(e.size - 1)).compareTo(quantity({{ quote . }})) >= 0
  message: |-
    {{ $about }} + ' is above the largest size on offer; ask for at most {{ . }}'
{{- end }}
- among: wishes
  refuse: (e.name in variables.emptyDirs || e.volume.exists(v, v.typed.reserve == 'false')) && e.size > {{ include "bulkhead.table.largestUnreservedSize" . }}
  message: |-
    {{ $about }} + ' is too much for an unreserved volume; ask for at most ' + {{ include "bulkhead.table.largestUnreservedSizeText" . }}
{{- end }}
