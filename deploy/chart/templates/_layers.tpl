{{/* The value `layers` as JSON. `helm upgrade --reuse-values` from an earlier release brings none of its defaults. */}}
{{- define "bulkhead.layers.values" -}}
{{- $values := dict "enabled" false "containerdSocket" "/run/containerd/containerd.sock" "containerdRoot" "/var/lib/containerd" "nriSocket" "/var/run/nri/nri.sock" -}}
{{- range $name, $value := .Values.layers -}}
{{- $_ := set $values $name (eq $name "enabled" | ternary $value (toString $value | clean)) -}}
{{- end -}}
{{- toJson $values -}}
{{- end }}

{{/*
The node's directories that the driver needs for layers, as JSON: the name of each volume, with its path and propagation.
A socket is reached through its directory, since the runtime makes a new one when it restarts.
*/}}
{{- define "bulkhead.layers.directories" -}}
{{- $layers := include "bulkhead.layers.values" . | fromJson -}}
{{- $directories := dict -}}
{{- if $layers.enabled -}}
{{- $_ := set $directories "containerd-root" (list $layers.containerdRoot "Bidirectional") -}}
{{- /* Containers' roots are mounted below it, and a private copy would keep those alive. */ -}}
{{- $_ := set $directories "containerd-socket" (list (dir $layers.containerdSocket) "HostToContainer") -}}
{{- if ne (dir $layers.nriSocket) (dir $layers.containerdSocket) -}}
{{- $_ := set $directories "nri-socket" (list (dir $layers.nriSocket) "None") -}}
{{- end -}}
{{- end -}}
{{- toJson $directories -}}
{{- end }}
