{{- $eviction := include "bulkhead.eviction" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "bulkhead.metadata" (list . dict) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "bulkhead.fullname" . }}
  labels:
    {{- include "bulkhead.labels" . | nindent 4 }}
rules:
  # To size Memory and adopted volumes from the pod's limits, and to tell the pod's owner.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  # On a full disk, the driver lists events to learn which pod kubelet is evicting.
  - {apiGroups: [""], resources: [events], verbs: [create, list]}
  {{- if include "bulkhead.policy.canValidate" . }}
  # To end a pod whose volume has shut down. An admission policy confines each driver to the pods of its own node.
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  {{- end }}
  {{- if or (ne $eviction "off") .Values.metrics.emptyDirs }}
  # To read a pod's other ephemeral storage from kubelet.
  - {apiGroups: [""], resources: [nodes/stats], verbs: [get]}
  {{- end }}
  {{- if eq $eviction "enforce" }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
  {{- if .Values.scheduling.enabled }}
  # To advertise capacity. An admission policy confines each pod to that field of its own node.
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- end }}
  {{- if (.Values.startupTaint).enabled }}
  # An admission policy confines each pod to removing the start-up taint from its own node.
  - {apiGroups: [""], resources: [nodes], verbs: [watch, patch]}
  {{- end }}
  {{- if .Values.claims.enabled }}
  # For external-provisioner.
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [events], verbs: [patch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list, watch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "bulkhead.fullname" . }}
  labels:
    {{- include "bulkhead.labels" . | nindent 4 }}
{{ include "bulkhead.binding" (list . "ClusterRole") }}
{{- if include "bulkhead.tracksCapacity" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "bulkhead.metadata" (list . dict) | nindent 2 }}
rules:
  - {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [get, list, watch, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "bulkhead.metadata" (list . dict) | nindent 2 }}
{{ include "bulkhead.binding" (list . "Role") }}
{{- end }}
