apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ .Values.driverName | quote }}
  labels:
    {{- include "bulkhead.labels" . | nindent 4 }}
    # Without this, OpenShift admits the driver's inline volumes only in privileged namespaces.
    security.openshift.io/csi-ephemeral-volume-profile: restricted
spec:
  attachRequired: false
  # Kubelet then overwrites the attributes that name the pod, so that its author cannot forge them.
  podInfoOnMount: true
  fsGroupPolicy: File
  storageCapacity: {{ not (empty (include "bulkhead.tracksCapacity" .)) }}
  # Both from the start, because the list cannot be changed later.
  volumeLifecycleModes: [Ephemeral, Persistent]
