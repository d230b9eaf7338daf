{{- if .Values.claims.enabled }}
{{- range $name, $class := .Values.claims.storageClasses }}
{{- if kindIs "map" $class }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ include "bulkhead.fullname" $ }}-{{ $name }}
  labels:
    {{- include "bulkhead.labels" $ | nindent 4 }}
provisioner: {{ $.Values.driverName | quote }}
# The volume is made on the node that the scheduler picks for the pod.
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: Delete
{{- if include "bulkhead.grows" $ }}
allowVolumeExpansion: true
{{- end }}
{{- with $class }}
{{ toYaml . }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
