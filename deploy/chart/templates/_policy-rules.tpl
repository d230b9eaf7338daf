{{/*
What the driver refuses in a volume, in the order in which it looks. See bulkhead.volumes.request.attributes.
`refuse` is true of a bad volume `v`, and `message` says why. Only the first refusal is shown, so a rule may
fail on what an earlier one refuses. All of them run, though, so each bounds its own work.
*/}}

{{/* A value on one line, and short. */}}
{{- define "bulkhead.cel.quoted" -}}
strings.quote(size({{ . }}) > 40 ? {{ . }}.substring(0, 37) + '...' : {{ . }})
{{- end }}

{{/* The start of a message about an attribute. */}}
{{- define "bulkhead.cel.about" -}}
'{{ . }}: ' + {{ include "bulkhead.cel.quoted" (printf "v.typed.%s" .) }}
{{- end }}

{{/* The same for the size, wherever it came from. */}}
{{- define "bulkhead.cel.aboutSize" -}}
(v.typed.bytes != '' ? 'csi.storage.k8s.io/size: ' : v.typed.size != '' ? 'size: ' : 'the default size ') +
{{ include "bulkhead.cel.quoted" "v.sizeText" }}
{{- end }}

{{/* The quantities that a string is, or may have meant: none, one or two. */}}
{{- define "bulkhead.cel.spellings" -}}
({{ include "bulkhead.cel.isQuantity" . }} ? [string({{ . }})] :
  [{{ . }}.matches(r"^[0-9]{1,3}([,_ '][0-9]{3})+($|[^0-9])") ?
    {{ . }}.findAll("[^,_ ']+").join() : {{ . }}.replace(',', '.')]
  .filter(s, s.matches(r'^[0-9]{1,32}(\.[0-9]{1,32})? *([kmgtpeKMGTPE][iI]?)?([bB]|[bB]ytes?)?$'))
  .map(s, [s.find('^[0-9.]+')].map(number, [s.upperAscii().replace('BYTE', 'B').find('[KMGTPE]')].map(prefix,
    prefix == '' ? [number] :
    s.matches('[iI]') || !s.matches('[bB]') ? [number + prefix + 'i'] :
    [number + prefix.replace('K', 'k'), number + prefix + 'i'])[0])[0])[?0].orValue([]))
{{- end }}

{{/* The end of a message about a malformed quantity. */}}
{{- define "bulkhead.cel.notAQuantity" -}}
' is not a Kubernetes quantity of bytes; write ' + [
  {{- include "bulkhead.cel.spellings" . | nindent 2 }}
].map(meant, size(meant) > 0 ? meant.join(' or ') : 'one such as 64Mi, 1.5Gi or 500M')[0]
{{- end }}

{{- define "bulkhead.policy.attributeRules" -}}
{{- $keys := include "bulkhead.table.keys" . | fromJsonArray }}
{{- $unknown := printf "!(key in %s) &&\n      !%s.exists(prefix, key.startsWith(prefix))" (toJson $keys) (include "bulkhead.table.ignoredPrefixes" .) }}
{{- $mostAttributes := include "bulkhead.table.mostAttributes" . }}
{{- $longestValue := include "bulkhead.table.longestValue" . }}
{{- $fewestInodes := include "bulkhead.table.fewestInodes" . }}
{{- $tooLong := printf "size(bytes(v.attributes[key])) > %s && !(key in variables.podInfo)" $longestValue }}
{{- $most := include "bulkhead.cel.mostBytes" . }}
{{- /* Kubelet sets five keys itself, over anything typed, and they count towards the driver's limit. */}}
- refuse: size(v.attributes) + size(variables.podInfo.filter(key, !(key in v.attributes))) > {{ $mostAttributes }}
  message: string(size(v.attributes)) + ' attributes are too many; give at most {{ sub $mostAttributes 5 }}'
- refuse: size(v.attributes) <= {{ $mostAttributes }} && v.attributes.exists(key, {{ $tooLong }})
  message: |-
    v.attributes.filter(key, {{ $tooLong }}).map(key,
      'the value of ' + {{ include "bulkhead.cel.quoted" "key" }} + ' is too long; give at most {{ $longestValue }} bytes')[0]
- refuse: |-
    size(v.attributes) <= {{ $mostAttributes }} && v.attributes.exists(key, {{ $unknown }})
  message: |-
    [v.attributes.filter(key, {{ $unknown }}).min()]
    .map(key, 'unknown attribute ' + {{ include "bulkhead.cel.quoted" "key" }} + '; use ' + [
        ['bandw|bps|throughput', 'maxBandwidth'], ['iops', 'maxIOPS'],
        ['fs.?type', 'fsType'], ['read.?only', 'readOnly'],
        ['k8s.*size', 'csi.storage.k8s.io/size'], ['evic', 'evictAt'], ['inod', 'inodes'],
        ['siz|capac|storage|limit', 'size'], ['med|type', 'medium'], ['mod', 'mode'], ['exe', 'noexec'], ['crash|safe', 'crashSafe'],
        ['suid', 'nosuid'], ['dev', 'nodev'], ['own|uid|user', 'owner'], ['reserv', 'reserve']
      ].filter(hint, key.lowerAscii().matches(hint[0]))
      .map(hint, '`' + hint[1] + '`' + (hint[1] in ['fsType', 'readOnly'] ? ' beside `driver`, outside volumeAttributes' : ''))[?0]
      .orValue('one of {{ join ", " $keys }}'))[0]

- refuse: "!(v.typed.medium.lowerAscii() in ['', 'disk', 'memory'])"
  message: |-
    {{ include "bulkhead.cel.about" "medium" }} + ' is not a medium; write Disk or Memory'
- refuse: "!(v.fs in ['ext4', 'xfs', 'tmpfs'])"
  message: |-
    {{ include "bulkhead.cel.about" "fsType" }} +
    ' is not supported; write ext4 or xfs for Disk, or tmpfs for Memory'
- refuse: "v.typed.medium.lowerAscii() == (v.fs == 'tmpfs' ? 'disk' : 'memory')"
  message: |-
    'fsType: "' + v.fs + '" contradicts medium ' + v.typed.medium + '; remove one of the two'
{{- range list "crashSafe" "reserve" "noexec" "nosuid" "nodev" }}
- refuse: "!(v.typed.{{ . }} in ['', 'true', 'false'])"
  message: |-
    {{ include "bulkhead.cel.about" . }} + ' is not a boolean; write "true" or "false"'
{{- end }}
- refuse: v.typed.crashSafe != '' && v.fs != 'ext4'
  message: |-
    'crashSafe: "' + v.typed.crashSafe + '" applies only to Disk with ext4, not to ' + v.fs + '; remove it'
{{- range list "reserve" "maxBandwidth" "maxIOPS" }}
- refuse: v.typed.{{ . }} != '' && v.fs == 'tmpfs'
  message: |-
    {{ include "bulkhead.cel.about" . }} + ' applies only to Disk, not to Memory; remove it'
{{- end }}
{{- if not (.Values.unreserved).enabled }}
- refuse: v.typed.reserve == 'false'
  message: |-
    'reserve: "false" is not allowed on this cluster; remove it, or have the chart value unreserved.enabled turned on'
{{- end }}

- refuse: v.typed.bytes != '' && v.typed.size != ''
  message: "'csi.storage.k8s.io/size and size are both set; keep one'"
- refuse: v.typed.bytes != '' && v.size < 0
  message: |-
    {{- include "bulkhead.cel.aboutSize" . | nindent 4 }} + ' is not a plain decimal number of bytes; write ' +
    {{- include "bulkhead.cel.spellings" "v.sizeText" | nindent 4 }}
    .map(meant, {{ include "bulkhead.cel.roundedUp" (list "meant" 1) | indent 4 | trim }})
    .filter(count, count > 0 && count < {{ $most }}).map(count, '"' + string(count) + '"')[?0]
    .orValue('digits only, such as "1073741824"') + (v.sizeText.matches('[0-9][eE][+-]?[0-9]') ?
      ' (Helm prints an unquoted number this way, so quote it in your values)' :
      ', or use the key size for a quantity such as 1Gi')
- refuse: v.typed.size != '' && v.size < 0
  message: |-
    {{ include "bulkhead.cel.about" "size" }} +
    {{- include "bulkhead.cel.notAQuantity" "v.sizeText" | nindent 4 }}
- refuse: v.sizeText == '' && v.fs != 'tmpfs'
  message: "'a Disk volume needs a size; add one such as `size: 1Gi` to its volumeAttributes'"
- refuse: v.size == {{ $most }} && quantity(v.sizeText).isGreaterThan(quantity('9223372036854771712'))
  message: |-
    {{- include "bulkhead.cel.aboutSize" . | nindent 4 }} + ' does not fit 64 bits; write the size that the pod needs'
{{- /* A typed size must reach the smallest before it is rounded. The default is rounded first. */}}
- refuse: |-
    v.size >= 0 && (v.size < variables.smallest[v.fs] || v.typed.bytes + v.typed.size != '' &&
      !quantity(v.sizeText).isGreaterThan(quantity(string(variables.smallest[v.fs] - 1))))
  message: |-
    {{- include "bulkhead.cel.aboutSize" . | nindent 4 }} + (v.sizeText.matches('^[0-9]+$') ? ' counts bytes, and' : '') +
    ' is below the smallest size for ' + v.fs + '; ask for at least ' + string(variables.smallest[v.fs]) +
    ' (' + {{ include "bulkhead.table.smallestSizeText" . }}[v.fs] + (v.fs == 'xfs' ? '), or use fsType ext4' : ')')
{{- with .Values.maxVolumeSize }}
- refuse: v.size > 0 && quantity(string(v.size - 1)).compareTo(quantity({{ quote . }})) >= 0
  message: |-
    {{- include "bulkhead.cel.aboutSize" . | nindent 4 }} + (quantity(v.sizeText).isGreaterThan(quantity({{ quote . }})) ? '' : ', rounded up to 4Ki,') +
    ' is above the largest size on offer; ask for at most {{ . }}'
{{- end }}
- refuse: v.typed.reserve == 'false' && v.size > {{ include "bulkhead.table.largestUnreservedSize" . }}
  message: |-
    'reserve: "false" allows at most ' + {{ include "bulkhead.table.largestUnreservedSizeText" . }} + ', not ' + v.sizeText + '; lower the size'

- refuse: v.typed.inodes != '' && v.fs == 'xfs'
  message: |-
    {{ include "bulkhead.cel.about" "inodes" }} +
    ' cannot be enforced on xfs; remove it, or use fsType ext4'
- refuse: "!(v.typed.inodes in ['', 'max']) && (!v.typed.inodes.matches('^[0-9]{1,18}$') || int(v.typed.inodes) < {{ $fewestInodes }})"
  message: |-
    {{ include "bulkhead.cel.about" "inodes" }} +
    ' is not a whole number of at least {{ $fewestInodes }}; write one such as "10000"'
{{- $dense := "v.fs == 'tmpfs' || v.typed.reserve == 'false'" }}
{{- $each := printf "(%s ? %s : %s)" $dense (include "bulkhead.table.leastBytesPerInode" .) (include "bulkhead.table.bytesPerInode" .) }}
{{- $mostInodes := printf "[[%s, int(v.size) / %s].max(), %s].min()" (include "bulkhead.table.alwaysAllowedInodes" .) $each (include "bulkhead.table.mostInodes" .) }}
- refuse: |-
    !(v.typed.inodes in ['', 'max']) && v.size >= 0 && int(v.typed.inodes) > {{ $mostInodes }}
  message: |-
    'inodes: "' + v.typed.inodes + '" is more than one per ' +
    ({{ $dense }} ? {{ include "bulkhead.table.leastBytesPerInodeText" . }} : {{ include "bulkhead.table.bytesPerInodeText" . }}) + ' of the size; write at most ' +
    string({{ $mostInodes }})
- refuse: "!v.typed.mode.matches('^(0?[0-7]{3,4})?$')"
  message: |-
    {{ include "bulkhead.cel.about" "mode" }} +
    ' is not an octal mode; write one such as "0770" or "1777", in quotes'
- refuse: |-
    v.typed.owner != '' && !(v.typed.owner.matches('^[0-9]{1,10}(:[0-9]{1,10})?$') &&
      v.typed.owner.split(':').all(id, int(id) <= {{ include "bulkhead.table.largestId" . }}))
  message: |-
    {{ include "bulkhead.cel.about" "owner" }} +
    ' is not a UID or UID:GID; write numbers such as "999" or "999:999", in quotes'

- refuse: |-
    v.typed.evictAt.endsWith('%') && !(v.typed.evictAt.matches(r'^[0-9]{1,3}(\.[0-9]{1,6})?%$') &&
      [double(v.typed.evictAt.replace('%', ''))].all(share, share > 0.0 && share <= 100.0))
  message: |-
    {{ include "bulkhead.cel.about" "evictAt" }} +
    ' is not a share above 0% and up to 100%; write one such as 90%'
{{- $inBytes := "v.typed.evictAt != '' && !v.typed.evictAt.endsWith('%')" }}
- refuse: |-
    {{ $inBytes }} &&
    !{{ include "bulkhead.cel.isQuantity" "v.typed.evictAt" }}
  message: |-
    {{ include "bulkhead.cel.about" "evictAt" }} +
    {{- include "bulkhead.cel.notAQuantity" "v.typed.evictAt" | nindent 4 }}
- refuse: |-
    {{ $inBytes }} && {{ include "bulkhead.cel.isAnyQuantity" "v.typed.evictAt" }} &&
    !quantity(v.typed.evictAt).isGreaterThan(quantity('4095'))
  message: |-
    {{ include "bulkhead.cel.about" "evictAt" }} +
    ' counts bytes, and is below 4Ki; write a share such as 90%, or a quantity'
- refuse: |-
    {{ $inBytes }} && {{ include "bulkhead.cel.isAnyQuantity" "v.typed.evictAt" }} &&
    quantity(v.typed.evictAt).isGreaterThan(quantity(v.size >= 0 && v.size < {{ $most }} ? string(v.size) : '9223372036854771712'))
  message: |-
    {{ include "bulkhead.cel.about" "evictAt" }} +
    ' is above the size and could never be reached; write a share such as 90%'

{{- $rate := "[v.typed.maxBandwidth.endsWith('/s') ? v.typed.maxBandwidth.substring(0, size(v.typed.maxBandwidth) - 2) : string(v.typed.maxBandwidth)]" }}
- refuse: |-
    v.typed.maxBandwidth != '' && {{ $rate }}
    .all(rate, !{{ include "bulkhead.cel.isQuantity" "rate" }})
  message: |-
    {{ $rate }}.map(rate,
    'maxBandwidth: ' + {{ include "bulkhead.cel.quoted" "rate" }} +
    {{- include "bulkhead.cel.notAQuantity" "rate" | nindent 4 }})[0]
- refuse: |-
    v.typed.maxBandwidth != '' && {{ $rate }}
    .all(rate, {{ include "bulkhead.cel.isQuantity" "rate" }} &&
      (!quantity(rate).isGreaterThan(quantity('{{ sub (include "bulkhead.table.leastBandwidth" .) 1 }}')) || quantity(rate).isGreaterThan(quantity('9223372036854771712'))))
  message: |-
    {{ include "bulkhead.cel.about" "maxBandwidth" }} +
    ' counts bytes a second, and is below ' + {{ include "bulkhead.table.leastBandwidthText" . }} + ' or does not fit 64 bits; write one such as 50Mi'
{{- $fewestIops := include "bulkhead.table.fewestIops" . }}
- refuse: "v.typed.maxIOPS != '' && (!v.typed.maxIOPS.matches('^[0-9]{1,9}$') || int(v.typed.maxIOPS) < {{ $fewestIops }})"
  message: |-
    {{ include "bulkhead.cel.about" "maxIOPS" }} +
    ' is not a whole number from {{ $fewestIops }} to 999999999; write one such as "500"'
{{- end }}
