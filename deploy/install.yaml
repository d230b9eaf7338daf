# Rendered from deploy/chart by deploy/render. Do not edit.
---
# Source: bulkhead/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: bulkhead
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: bulkhead
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/version: 0.1.0
---
# Source: bulkhead/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bulkhead
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.1.0"
rules:
  # To size Memory volumes from the pod's limits, and to tell the pod's owner.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # To read a pod's other ephemeral storage from kubelet.
  - {apiGroups: [""], resources: [nodes/stats], verbs: [get]}
---
# Source: bulkhead/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bulkhead
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: bulkhead
subjects:
  - kind: ServiceAccount
    name: bulkhead
    namespace: "kube-system"
---
# Source: bulkhead/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: bulkhead
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: bulkhead
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/version: 0.1.0
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: bulkhead
      app.kubernetes.io/instance: "bulkhead"
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # Two drivers cannot share a data dir, so the old pod goes first.
      maxSurge: 0
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: bulkhead
        app.kubernetes.io/name: bulkhead
        app.kubernetes.io/version: 0.1.0
      annotations:
        cluster-autoscaler.kubernetes.io/enable-ds-eviction: "false"
        kubectl.kubernetes.io/default-container: driver
    spec:
      serviceAccountName: bulkhead
      # A Service named bulkhead would otherwise set BULKHEAD_* variables.
      enableServiceLinks: false
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      containers:
        - name: driver
          image: "localhost/bulkhead:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [serve]
          # Variables, not flags, so that `bulkhead volumes` and `bulkhead doctor` see them under `kubectl exec`.
          env:
            - name: BULKHEAD_NODE_ID
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: BULKHEAD_DATA_DIR
              value: "/var/lib/kubelet/bulkhead"
            - name: BULKHEAD_DRIVER_NAME
              value: "bulkhead.csi"
            - name: BULKHEAD_EVICTION
              value: "warn"
            - name: BULKHEAD_KUBELET_DIR
              value: "/var/lib/kubelet"
            - name: BULKHEAD_LOG_LEVEL
              value: "info"
            - name: BULKHEAD_METRICS_ADDRESS
              value: ":9809"
          ports:
            - name: metrics
              containerPort: 9809
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 20m
              memory: 96Mi
          securityContext:
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          # Shows why the driver refused to start in `kubectl describe pod`.
          terminationMessagePolicy: FallbackToLogsOnError
          # The host's /dev is not mounted: the driver makes the loop device nodes that it needs.
          volumeMounts:
            - name: kubelet-dir
              mountPath: "/var/lib/kubelet"
              mountPropagation: Bidirectional
      volumes:
        # With a wrong kubeletDir the driver must get to run, so that it can name the value to change.
        - name: kubelet-dir
          hostPath: {path: "/var/lib/kubelet", type: DirectoryOrCreate}
---
# Source: bulkhead/templates/csidriver.yaml
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: "bulkhead.csi"
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.1.0"
spec:
  attachRequired: false
  # Kubelet then overwrites the attributes that name the pod, so that its author cannot forge them.
  podInfoOnMount: true
  fsGroupPolicy: File
  storageCapacity: false
  # Both from the start, because the list cannot be changed later.
  volumeLifecycleModes: [Ephemeral, Persistent]
