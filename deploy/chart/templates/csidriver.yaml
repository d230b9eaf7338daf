apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ .Values.driverName | quote }}
  labels:
    {{- include "bulkhead.labels" . | nindent 4 }}
spec:
  attachRequired: false
  # Kubelet then overwrites the attributes that name the pod, so that its author cannot forge them.
  podInfoOnMount: true
  fsGroupPolicy: File
  storageCapacity: {{ .Values.claims.enabled }}
  # Both from the start, because the list cannot be changed later.
  volumeLifecycleModes: [Ephemeral, Persistent]
