# Chart values for a cluster in which pods must not fill a node's disk. docs/production.md has the whole recipe.
# They need Kubernetes 1.36, or 1.34 with MutatingAdmissionPolicy turned on.

# A namespace's label then bounds its emptyDirs. Nothing changes in a namespace that lacks it.
# Unlike the default, this fails the installation on a cluster that cannot adopt.
adopt:
  enabled: true

# The label's value whole-pod then bounds each container's writable layer too. It needs containerd 2.
layers:
  enabled: true

# A volume that is written by hand may be a ceiling too, and take from the node only what it holds.
unreserved:
  enabled: true

# A pod with a reserved volume goes only to a node that has room for it, and counts toward quota.
scheduling:
  enabled: true

# Volumes that are written by hand count toward a pod's ephemeral-storage limit, as emptyDirs do.
eviction: enforce

# A full volume can be given more room without losing its data.
growth:
  enabled: true

# Keeps unused images from the room that volumes need, where kubelet's imageGCHighThresholdPercent is 80 or less.
setAside: 10%
# Set it to about half of your smallest node's disk.
maxVolumeSize: 100Gi

# The series name the pods of every namespace. docs/monitoring.md says how to let in a Prometheus outside `monitoring`.
networkPolicy:
  enabled: true

metrics:
  # Shows what a namespace holds before it is labelled.
  emptyDirs: true
  # With the Prometheus Operator, and Grafana's sidecar:
  # podMonitor: {enabled: true}
  # alerts: {enabled: true}
  # dashboard: {enabled: true}
