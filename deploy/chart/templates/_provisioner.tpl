{{/* The sidecar that turns claims into calls. Each node's copy acts only on claims placed on that node. */}}
{{- define "bulkhead.provisioner" -}}
{{- with .Values.claims.provisioner -}}
- name: provisioner
  image: {{ printf "%s:%s" .image.repository .image.tag | quote }}
  imagePullPolicy: {{ .image.pullPolicy }}
  args:
    - --csi-address=/csi/csi.sock
    - --node-deployment
    - --strict-topology
    - --immediate-topology=false
    - --enable-capacity
    # Owned by the pod, a node's capacity is withdrawn when the node or its driver goes.
    - --capacity-ownerref-level=0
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
    # Root owns the driver's socket.
    runAsUser: 0
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
  terminationMessagePolicy: FallbackToLogsOnError
  volumeMounts:
    - name: socket-dir
      mountPath: /csi
{{- end -}}
{{- end -}}
