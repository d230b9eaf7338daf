{{/* Generated from the driver's tables by `make tables`. Do not edit. Each value is JSON, and so CEL. */}}
{{- define "bulkhead.table.keys" }}["csi.storage.k8s.io/size", "size", "medium", "inodes", "mode", "noexec", "crashSafe", "evictAt", "nosuid", "nodev", "owner", "reserve", "maxBandwidth", "maxIOPS"]{{ end }}
{{- define "bulkhead.table.ignoredPrefixes" }}["csi.storage.k8s.io/", "storage.kubernetes.io/"]{{ end }}
{{- define "bulkhead.table.mostAttributes" }}64{{ end }}
{{- define "bulkhead.table.longestValue" }}4096{{ end }}
{{- define "bulkhead.table.smallestSize" }}{"tmpfs": 4096, "ext4": 1048576, "xfs": 314572800}{{ end }}
{{- define "bulkhead.table.smallestSizeText" }}{"tmpfs": "4Ki", "ext4": "1Mi", "xfs": "300Mi"}{{ end }}
{{- define "bulkhead.table.overhead" }}{"ext4": 8388608, "xfs": 100663296, "tmpfs": 0}{{ end }}
{{- define "bulkhead.table.fewestInodes" }}16{{ end }}
{{- define "bulkhead.table.alwaysAllowedInodes" }}256{{ end }}
{{- define "bulkhead.table.mostInodes" }}2147483648{{ end }}
{{- define "bulkhead.table.bytesPerInode" }}4096{{ end }}
{{- define "bulkhead.table.bytesPerInodeText" }}"4Ki"{{ end }}
{{- define "bulkhead.table.leastBytesPerInode" }}1024{{ end }}
{{- define "bulkhead.table.leastBytesPerInodeText" }}"1Ki"{{ end }}
{{- define "bulkhead.table.largestUnreservedSize" }}4398046511104{{ end }}
{{- define "bulkhead.table.largestUnreservedSizeText" }}"4Ti"{{ end }}
{{- define "bulkhead.table.largestId" }}4294967294{{ end }}
{{- define "bulkhead.table.leastBandwidth" }}65536{{ end }}
{{- define "bulkhead.table.leastBandwidthText" }}"64Ki"{{ end }}
{{- define "bulkhead.table.fewestIops" }}10{{ end }}
{{- define "bulkhead.table.adoptModes" }}["all", "sized", "whole-pod"]{{ end }}
{{- define "bulkhead.table.namespaceAnnotations" }}["default-size", "max-size", "headroom", "keep-emptydir"]{{ end }}
{{- define "bulkhead.table.longestGrowAnnotation" }}4096{{ end }}
{{- define "bulkhead.table.mostGrowEntries" }}64{{ end }}
