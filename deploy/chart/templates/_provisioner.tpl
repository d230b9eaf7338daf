{{/* Empty unless the scheduler is told each node's room for claims. `helm upgrade --reuse-values` can leave the key out. */}}
{{- define "bulkhead.tracksCapacity" -}}
{{- if and .Values.claims.enabled (dig "capacityTracking" true .Values.claims) }}true{{ end }}
{{- end -}}

{{- define "bulkhead.provisioner.securityContext" -}}
{{- $given := .Values.claims.provisioner.securityContext | default dict -}}
{{- /* Root owns the driver's socket. */ -}}
{{- $context := dict "runAsUser" 0 "readOnlyRootFilesystem" true -}}
{{- /* The API server refuses a privileged container that may not gain privileges. */ -}}
{{- if not $given.privileged -}}
{{- $_ := set $context "allowPrivilegeEscalation" false -}}
{{- $_ := set $context "capabilities" (dict "drop" (list "ALL")) -}}
{{- end -}}
{{- range $field, $value := $given -}}
{{- $_ := set $context $field $value -}}
{{- end -}}
{{- toYaml $context -}}
{{- end -}}

{{/* The sidecar that turns claims into calls. Each node's copy acts only on claims placed on that node. */}}
{{- define "bulkhead.provisioner" -}}
{{- with .Values.claims.provisioner -}}
- name: provisioner
  image: {{ include "bulkhead.image" (list .image "") | quote }}
  imagePullPolicy: {{ .image.pullPolicy }}
  args:
    - --csi-address=/csi/csi.sock
    - --node-deployment
    - --strict-topology
    - --immediate-topology=false
    {{- if include "bulkhead.tracksCapacity" $ }}
    - --enable-capacity
    # Owned by the pod, a node's capacity is withdrawn when the node or its driver goes.
    - --capacity-ownerref-level=0
    {{- end }}
    - --timeout=2m
    - --worker-threads=8
  env:
    - name: NODE_NAME
      valueFrom:
        fieldRef: {fieldPath: spec.nodeName}
    - name: NAMESPACE
      valueFrom:
        fieldRef: {fieldPath: metadata.namespace}
    - name: POD_NAME
      valueFrom:
        fieldRef: {fieldPath: metadata.name}
  {{- with .resources }}
  resources:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  securityContext:
    {{- include "bulkhead.provisioner.securityContext" $ | nindent 4 }}
  terminationMessagePolicy: FallbackToLogsOnError
  volumeMounts:
    - name: socket-dir
      mountPath: /csi
{{- end -}}
{{- end -}}
