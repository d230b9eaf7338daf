{{/*
Volumes read in CEL as the driver reads them in bulkhead.volumes.request. CEL has no functions of its own making, so these
templates stand in for them, and `[VALUE].map(NAME, ...)[0]` gives a value a name. Each takes CEL text and gives CEL text.
*/}}

{{/* A pod with more volumes than this is not read. The API server's time on a loop grows faster than its length. */}}
{{- define "bulkhead.cel.mostVolumes" -}}
1000
{{- end }}

{{/* Whether the volume `v` is one that its author asks of the driver. A gate has policies of its own. */}}
{{- define "bulkhead.cel.isOwn" -}}
has(v.csi) && v.csi.driver == {{ .Values.driverName | squote }} && v.name != '{{ include "bulkhead.gate.name" . }}'
{{- end }}

{{/* The volumes in a pod spec, or none if they are too many. */}}
{{- define "bulkhead.cel.readableVolumes" -}}
[{{ . }}.?volumes.orValue([])]
.map(volumes, size(volumes) > {{ include "bulkhead.cel.mostVolumes" . }} ? [] : volumes)[0]
{{- end }}

{{/* The driver's among those. Takes (list $ SPEC). */}}
{{- define "bulkhead.cel.volumesIn" -}}
{{ include "bulkhead.cel.readableVolumes" (last .) }}.filter(v, {{ include "bulkhead.cel.isOwn" (first .) }})
{{- end }}

{{/* An optional string without the space around it. CEL's trim() would also take Unicode's spaces; the driver does not. */}}
{{- define "bulkhead.cel.stripped" -}}
{{ . }}.orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?')
{{- end }}

{{/* Whether a string is a quantity, and not negative. The bounds keep quantity() from working for minutes on 1e999999999. */}}
{{- define "bulkhead.cel.isAnyQuantity" -}}
{{ . }}.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$')
{{- end }}

{{/* Whether the driver takes it as bytes. The API server spells 1.2Gi as 1288490188800m, but 500m is a slip for 500Mi. */}}
{{- define "bulkhead.cel.isQuantity" -}}
{{- $smallest := (include "bulkhead.table.smallestSize" . | fromJson).tmpfs -}}
({{ include "bulkhead.cel.isAnyQuantity" . }} && (!{{ . }}.matches('[mun]$') || quantity({{ . }}).isGreaterThan(quantity('{{ sub $smallest 1 }}'))))
{{- end }}

{{/* The most bytes that are counted: 8Pi. The API server mistakes a request a little larger than this for a fraction. */}}
{{- define "bulkhead.cel.mostBytes" -}}
9007199254740992
{{- end }}

{{/*
A quantity string rounded up to a multiple of a unit, and no more than mostBytes. Takes (list TEXT UNIT).
asInteger() fails on 1.5Gi, so a float finds the nearest multiple and an exact comparison settles the direction.
*/}}
{{- define "bulkhead.cel.roundedUp" -}}
{{- $most := include "bulkhead.cel.mostBytes" . -}}
[quantity({{ first . }})].map(q, q.isGreaterThan(quantity('{{ $most }}')) ? {{ $most }} :
  [int(q.asApproximateFloat() / {{ last . }}.0 + 0.5) * {{ last . }}].map(near,
    q.isGreaterThan(quantity(string(near))) ? near + {{ last . }} : near)[0])[0]
{{- end }}

{{/*
Policy variables, ending in `volumes`. Takes (list $ VOLUMES KEYS): some of the driver's volumes, and further attributes
to read.
Each volume has its `name`, its raw `attributes`, the stripped values as `typed`, its `fs`, the `sizeText` that counts,
and its `size` in bytes: -1 if that is missing or malformed.
*/}}
{{- define "bulkhead.policy.volumeVariables" -}}
{{- $root := first . -}}
- name: typed
  expression: |-
    {{ index . 1 | indent 4 | trim }}.map(v, {
      'name': dyn(v.name),
      'attributes': dyn(v.csi.?volumeAttributes.orValue({})),
      'typed': dyn({
        'fsType': {{ include "bulkhead.cel.stripped" "v.csi.?fsType" }},
        'bytes': {{ include "bulkhead.cel.stripped" "v.csi.?volumeAttributes[?'csi.storage.k8s.io/size']" }}
        {{- range without (concat (list "size" "medium") (last .) | uniq) "csi.storage.k8s.io/size" }},
        '{{ . }}': {{ include "bulkhead.cel.stripped" (printf "v.csi.?volumeAttributes.?%s" .) }}
        {{- end }}
      })
    })
- name: volumes
  expression: |-
    variables.typed.map(v,
      [v.typed.fsType != '' ? string(v.typed.fsType) : v.typed.medium.lowerAscii() == 'memory' ? 'tmpfs' : 'ext4'].map(fs,
      [v.typed.bytes != '' ? string(v.typed.bytes) : v.typed.size != '' || fs == 'tmpfs' ? string(v.typed.size) : {{ $root.Values.defaultDiskSize | default "" | quote }}].map(text, {
        'name': v.name,
        'attributes': v.attributes,
        'typed': v.typed,
        'fs': dyn(fs),
        'sizeText': dyn(text),
        'size': dyn(
          !(v.typed.bytes != '' ? text.matches('^[0-9]{1,32}$') :
            {{ include "bulkhead.cel.isQuantity" "text" }}) ? -1 :
          {{- include "bulkhead.cel.roundedUp" (list "text" 4096) | nindent 10 }})
      })[0])[0])
{{- end }}
