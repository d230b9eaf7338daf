apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ .Values.driverName | quote }}
  labels:
    {{- include "bulkhead.labels" . | nindent 4 }}
    # Without this, OpenShift admits the driver's inline volumes only in privileged namespaces.
    security.openshift.io/csi-ephemeral-volume-profile: restricted
  annotations:
    # For `kubectl bulkhead`. Only an admin can write here, whereas anybody can give a pod the driver's labels.
    {{ .Values.driverName }}/release: {{ include "bulkhead.release" . | squote }}
spec:
  attachRequired: false
  # Kubelet then overwrites the attributes that name the pod, so that its author cannot forge them.
  podInfoOnMount: true
  fsGroupPolicy: File
  storageCapacity: {{ not (empty (include "bulkhead.tracksCapacity" .)) }}
  # Both from the start, because the list cannot be changed later.
  volumeLifecycleModes: [Ephemeral, Persistent]
