image:
  # A packaged chart names its release's image. In a checkout, build deploy/Dockerfile and name your copy here.
  repository: localhost/bulkhead
  # Empty means the chart's appVersion.
  tag: ""
  # Pins the image, as in sha256:0123...
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# What pods write as `csi.driver`. Change it, and dataDir, for a second instance.
driverName: bulkhead.csi
# Kubelet's --root-dir, spelled as kubelet has it and not through a symbolic link.
kubeletDir: /var/lib/kubelet
# Where records and disk images live. Empty means <kubeletDir>/bulkhead.
dataDir: ""

# Limits for each node, as strings. Empty means the driver's default.
# The most that all disk volumes may be charged together: a quantity, or a share of the disk (default 50%).
diskBudget: ""
# The same for Memory claims: a quantity, or a share of memory (default 25%).
memoryBudget: ""
# Refuse a volume that would leave less free: a quantity, or a share of the disk (default 16%).
# On kubelet's disk, keep it above kubelet's eviction thresholds.
minFree: ""
# Hold this much of the disk for volumes in advance: a quantity, or a share. It gives way before pods are evicted.
setAside: ""
# The largest single volume (default none).
maxVolumeSize: ""
# The size of a Disk volume that names none (by default it is refused).
defaultDiskSize: ""

unreserved:
  # Accept `reserve: "false"`: the size is only a ceiling, and the volume takes from the node what it holds.
  enabled: false

growth:
  # Grow live volumes: inline ones by the pod annotation <driverName>/grow, and claims by their storage request.
  # Needs Kubernetes 1.30+. Bind the ClusterRole <release>-grow to those who may write the annotation.
  enabled: false

adopt:
  # Give the disk emptyDirs of new pods a ceiling, in namespaces with the label <driverName>/adopt.
  # true, false, or auto: on where the cluster has Kubernetes 1.34+ and says that it serves MutatingAdmissionPolicy.
  enabled: auto
  # The ceiling of a volume with no sizeLimit, whose pod has no ephemeral-storage limit.
  defaultSize: 10Gi
  # How far above such a limit the ceiling lies: a share of it, or a quantity. With 0 the write fails at the limit.
  # With 100%, the hard limit is at least 128Mi, unless an annotation of the pod or its namespace sets the headroom.
  headroom: 100%
  # Adopted volumes stop when this much of the disk is free: a quantity, or a share (default 5%, or minFree if lower).
  minFree: ""
  # Further attributes of adopted volumes: crashSafe, evictAt, maxBandwidth, maxIOPS, mode, nodev, noexec, nosuid or owner.
  attributes: {}
  # Names of volumes that are never adopted. GCS FUSE's driver writes into this one while the pod is set up.
  keepVolumes: [gke-gcsfuse-tmp]
  # A pod with any other RuntimeClass is left alone.
  runtimeClasses: [runc, crun, nvidia]

layers:
  # Give each container's writable layer a ceiling too, in namespaces labelled <driverName>/adopt=whole-pod.
  # Needs containerd with NRI on, and its overlayfs snapshotter.
  enabled: false
  # As in containerd's configuration. These differ on k3s and the like.
  containerdSocket: /run/containerd/containerd.sock
  containerdRoot: /var/lib/containerd
  nriSocket: /var/run/nri/nri.sock

# For a pod over its ephemeral-storage limit or a volume's evictAt: enforce, warn (events only) or off.
eviction: warn
# PEM text of the authority that signs kubelet's serving certificate, where that is not the cluster's own.
kubeletCA: ""
# Read usage from a kubelet with a self-signed certificate, without verifying it.
kubeletInsecureTLS: false

scheduling:
  # Let the scheduler and ResourceQuota see inline Disk volumes.
  enabled: false
  # Add each pod's request with a MutatingAdmissionPolicy. Set it to false on a cluster without that API;
  # pods must then carry the request themselves.
  addRequests: true
  # A label selector that narrows this to some namespaces.
  namespaceSelector: {}

startupTaint:
  # Remove the taint <driverName>/agent-not-ready from each node once its driver can serve pods. Needs Kubernetes 1.30+.
  enabled: false

uninstallCheck:
  # Refuse `helm uninstall` while pods have volumes. true, false, or auto: on, except in the output of `helm template`.
  enabled: auto
  # For the check's pod, on a cluster whose every node has a taint.
  tolerations: []

validation:
  # Refuse malformed volumes at `kubectl apply`, where the cluster has ValidatingAdmissionPolicy.
  enabled: true

claims:
  # Serve volumeClaimTemplates too. Adds external-provisioner to each driver pod.
  enabled: false
  # Tell the scheduler each node's room for claims. It stops the cluster autoscaler from adding nodes for them.
  capacityTracking: true
  # Each entry makes the class <release>-<key>. Set one to null to drop it.
  storageClasses:
    disk:
      parameters: {medium: Disk}
    memory:
      parameters: {medium: Memory}
  provisioner:
    image:
      repository: registry.k8s.io/sig-storage/csi-provisioner
      tag: v6.3.0
      digest: ""
      pullPolicy: IfNotPresent
    resources:
      requests: {cpu: 10m, memory: 32Mi}
    # Laid over the chart's own. Under SELinux the sidecar needs `seLinuxOptions: {type: spc_t}` to reach the driver.
    securityContext: {}
  # With growth.enabled, one pod for the cluster. It has the provisioner's securityContext.
  resizer:
    image:
      repository: registry.k8s.io/sig-storage/csi-resizer
      tag: v2.2.0
      digest: ""
      pullPolicy: IfNotPresent
    resources:
      requests: {cpu: 10m, memory: 32Mi}
    tolerations: []

metrics:
  # Serves /metrics, /volumes for `kubectl bulkhead`, and /healthz and /livez for the probes.
  port: 9809
  # Report the usage of plain emptyDirs too, from kubelet's summary.
  emptyDirs: false
  # The free disk at which your kubelets evict pods, for the alert: a quantity, or a share. Empty means kubelet's default.
  kubeletThreshold: ""
  # Needs the Prometheus Operator.
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  # A PrometheusRule with files/alerts.yaml. Needs the Prometheus Operator.
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap with files/dashboard.json, labelled for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

networkPolicy:
  # Let only these reach the metrics port. Each is a list of a NetworkPolicy's peers.
  enabled: false
  # Empty means the pods labelled app.kubernetes.io/name=prometheus in the namespace monitoring.
  scrapers: []
  # For `kubectl bulkhead`. Empty means Konnectivity's agents, and the API server's addresses as Helm finds them.
  apiServer: []

logLevel: info
# For the driver alone: what pods keep in their volumes is not charged to it.
# The driver is mostly idle, but with a lower CPU request it cannot enforce the limits in time on a busy node.
resources:
  requests: {cpu: 250m, memory: 96Mi}
  limits: {memory: 512Mi}
priorityClassName: system-node-critical
nodeSelector: {kubernetes.io/os: linux}
# Fargate and virtual-kubelet nodes are always left out.
affinity: {}
tolerations:
  - operator: Exists
podAnnotations: {}
podLabels: {}
# How many nodes upgrade at once. Each starts its new driver before it stops the old one.
maxUnavailable: 10%
