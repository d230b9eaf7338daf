{{/* The settings of adoption, checked so that no volume made from them can be refused. */}}

{{/* The value `adopt` as JSON. `helm upgrade --reuse-values` from an earlier release brings none of the new defaults. */}}
{{- define "bulkhead.adopt.values" -}}
{{- $values := dict "enabled" "auto" "defaultSize" "10Gi" "headroom" "100%" "minFree" "" "attributes" dict "keepVolumes" (list "gke-gcsfuse-tmp") "runtimeClasses" (list "runc" "crun" "nvidia") -}}
{{- range $name, $value := .Values.adopt -}}
{{- $_ := set $values $name $value -}}
{{- end -}}
{{- toJson $values -}}
{{- end }}

{{/* Empty where adoption is off. */}}
{{- define "bulkhead.adopts" -}}
{{- $enabled := (include "bulkhead.adopt.values" . | fromJson).enabled | toString -}}
{{- $served := and (include "bulkhead.policy.mutatingApiVersion" .) (semverCompare ">=1.34.0-0" .Capabilities.KubeVersion.Version) -}}
{{- $fits := ge (include "bulkhead.adopt.largestSize" . | float64) (include "bulkhead.table.smallestSize" . | fromJson).ext4 -}}
{{- if and (eq $enabled "true") (not $served) -}}
{{- fail (printf "adopt.enabled needs Kubernetes 1.34 or later with the MutatingAdmissionPolicy API, which this cluster (%s) does not offer. The API is on from 1.36, and behind a feature gate before. Turn it on, or leave adopt.enabled unset and use deploy/examples/kyverno-adopt.yaml: see docs/namespaces.md. %s" .Capabilities.KubeVersion.Version (include "bulkhead.policy.templateHint" .)) -}}
{{- else if and (eq $enabled "true") (not $fits) -}}
{{- fail (printf "maxVolumeSize %s leaves no room for an adopted volume; write at least %s, or turn adopt.enabled off" .Values.maxVolumeSize (include "bulkhead.table.smallestSizeText" . | fromJson).ext4) -}}
{{- else if and (ne $enabled "false") $served $fits }}true{{ end }}
{{- end }}

{{/* The most bytes that the driver takes for an unreserved volume. */}}
{{- define "bulkhead.adopt.largestSize" -}}
{{- $largest := include "bulkhead.table.largestUnreservedSize" . | float64 -}}
{{- with include "bulkhead.bytes" .Values.maxVolumeSize -}}
{{- $largest = divf . 4096 | floor | mulf 4096 | minf $largest -}}
{{- end -}}
{{- int64 $largest -}}
{{- end }}

{{/* The value `adopt.attributes` as JSON, with each value as text. */}}
{{- define "bulkhead.adopt.attributes" -}}
{{- $attributes := dict -}}
{{- $boolean := list "^(true|false)$" "true or false" -}}
{{- /* A number of inodes or of bytes is left out, since it would be too large for some volume. */ -}}
{{- $forms := dict
  "crashSafe" $boolean "noexec" $boolean "nosuid" $boolean "nodev" $boolean
  "mode" (list "^0?[0-7]{3,4}$" "an octal mode such as \"1777\"")
  "owner" (list "^[0-9]{1,10}(:[0-9]{1,10})?$" "UID or UID:GID, such as \"1000:1000\"")
  "maxBandwidth" (list `^[0-9]{1,9}(\.[0-9]{1,9})?([KMG]i|[kMG])?(/s)?$` "a quantity of bytes a second, such as 50Mi")
  "maxIOPS" (list "^[0-9]{1,9}$" "a whole number, such as \"500\"")
  "evictAt" (list `^(100(\.0{1,6})?|[1-9][0-9]?(\.[0-9]{1,6})?)%$` "a share from 1% to 100%")
-}}
{{- range $key, $value := (include "bulkhead.adopt.values" . | fromJson).attributes -}}
{{- $form := get $forms $key -}}
{{- $text := kindIs "float64" $value | ternary (int64 $value) $value | toString | trim -}}
{{- if not $form -}}
{{- fail (printf "adopt.attributes.%s cannot be given to every adopted volume; use only %s" $key (keys $forms | sortAlpha | join ", ")) -}}
{{- else if not (regexMatch (first $form) $text) -}}
{{- fail (printf "adopt.attributes.%s %q would get pods refused; write %s" $key $text (last $form)) -}}
{{- end -}}
{{- $_ := set $attributes $key $text -}}
{{- end -}}
{{- with $attributes.maxBandwidth -}}
{{- if lt (trimSuffix "/s" . | include "bulkhead.bytes" | float64) (include "bulkhead.table.leastBandwidth" $ | float64) -}}
{{- fail (printf "adopt.attributes.maxBandwidth %q would get pods refused; write at least %s" . (include "bulkhead.table.leastBandwidthText" $ | trimAll "\"")) -}}
{{- end -}}
{{- end -}}
{{- $fewestIops := include "bulkhead.table.fewestIops" . -}}
{{- if and $attributes.maxIOPS (lt (float64 $attributes.maxIOPS) (float64 $fewestIops)) -}}
{{- fail (printf "adopt.attributes.maxIOPS %q would get pods refused; write at least %s" $attributes.maxIOPS $fewestIops) -}}
{{- end -}}
{{- $largestId := include "bulkhead.table.largestId" . -}}
{{- range get $attributes "owner" | splitList ":" -}}
{{- if gt (float64 .) (float64 $largestId) -}}
{{- fail (printf "adopt.attributes.owner %q would get pods refused; write ids of at most %s" $attributes.owner $largestId) -}}
{{- end -}}
{{- end -}}
{{- toJson $attributes -}}
{{- end }}

{{/* What the driver and `kubectl bulkhead` need for the ceilings, as JSON. See AdoptSettings in bulkhead.adoption. */}}
{{- define "bulkhead.adopt.settings" -}}
{{- $values := include "bulkhead.adopt.values" . | fromJson -}}
{{- $smallest := (include "bulkhead.table.smallestSize" . | fromJson) -}}
{{- if lt (include "bulkhead.bytes" $values.defaultSize | float64) $smallest.ext4 -}}
{{- fail (printf "adopt.defaultSize %q is below the smallest Disk volume; write at least %s" $values.defaultSize (include "bulkhead.table.smallestSizeText" . | fromJson).ext4) -}}
{{- end -}}
{{- $headroom := toString $values.headroom -}}
{{- if not (or (eq $headroom "0") (hasSuffix "%" $headroom) (ge (include "bulkhead.bytes" $headroom | float64) $smallest.tmpfs)) -}}
{{- fail (printf "adopt.headroom %q counts bytes; write a share such as 50%%, a quantity such as 1Gi, or 0" $headroom) -}}
{{- end -}}
{{- dict
  "defaultSize" (toString $values.defaultSize)
  "headroom" $headroom
  "keepVolumes" ($values.keepVolumes | default list)
  "attributes" (include "bulkhead.adopt.attributes" . | fromJson)
  | toJson -}}
{{- end }}
