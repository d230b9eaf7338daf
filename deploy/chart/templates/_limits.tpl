{{/* The bytes of a quantity that the schema has passed, as a float. A share or an unset value gives nothing. */}}
{{- define "bulkhead.bytes" -}}
{{- if and . (not (hasSuffix "%" .)) -}}
{{- $bytes := regexFind "^[0-9.]+" . -}}
{{- $unit := trimPrefix $bytes . | upper -}}
{{- range until (get (dict "K" 1 "M" 2 "G" 3 "T" 4 "P" 5 "E" 6) (trunc 1 $unit) | int) -}}
{{- $bytes = mulf $bytes (hasSuffix "I" $unit | ternary 1024 1000) -}}
{{- end -}}
{{- ceil $bytes -}}
{{- end -}}
{{- end -}}

{{/* The driver exits on these values. Found only then, they would leave nodes without one, and their pods stuck. */}}
{{- define "bulkhead.checkLimits" -}}
{{- $bytes := dict -}}
{{- $values := pick .Values "diskBudget" "memoryBudget" "minFree" "setAside" "maxVolumeSize" "defaultDiskSize" -}}
{{- $_ := set $values "adopt.minFree" (.Values.adopt).minFree -}}
{{- $_ := set $values "adopt.defaultSize" (.Values.adopt).defaultSize -}}
{{- range $name, $value := $values -}}
{{- with include "bulkhead.bytes" $value -}}
{{- if ge (float64 .) 9223372036854775808.0 -}}
{{- fail (printf "%s %s does not fit 64 bits; write a quantity below 8Ei" $name $value) -}}
{{- end -}}
{{- $_ := set $bytes $name (float64 .) -}}
{{- end -}}
{{- end -}}
{{- $largest := .Values.maxVolumeSize -}}
{{- $default := .Values.defaultDiskSize -}}
{{- $smallest := include "bulkhead.table.smallestSize" . | fromJson -}}
{{- if and $largest (lt $bytes.maxVolumeSize $smallest.tmpfs) -}}
{{- fail (printf "maxVolumeSize %s would refuse every volume; write a quantity such as 100Gi, or leave it empty" $largest) -}}
{{- else if and $default (lt $bytes.defaultDiskSize $smallest.ext4) -}}
{{- fail (printf "defaultDiskSize %s is below the smallest Disk volume; write at least %s, or leave it empty" $default (include "bulkhead.table.smallestSizeText" . | fromJson).ext4) -}}
{{- else if and $largest $default (gt (divf $bytes.defaultDiskSize 4096 | ceil | mulf 4096) $bytes.maxVolumeSize) -}}
{{- fail (printf "defaultDiskSize %s, rounded up to 4Ki, is above maxVolumeSize %s; lower the one or raise the other" $default $largest) -}}
{{- end -}}
{{- end -}}
