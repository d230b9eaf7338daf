groups:
  - name: bulkhead
    rules:
      - alert: BulkheadVolumeNearlyFull
        expr: bulkhead_volume_used_bytes / (bulkhead_volume_limit_bytes or bulkhead_volume_capacity_bytes) > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            Volume {{ $labels.volume }} of {{ $labels.namespace }}/{{ $labels.pod }}
            is {{ $value | humanizePercentage }} full.
          description: >-
            Writes will fail with ENOSPC, or kubelet will evict the pod at its emptyDir's limit.
            Have the pod delete files, or raise that size or limit in its manifest. Where it can grow while it runs,
            the pod's VolumeNearlyFull event gives the command.
      - alert: BulkheadVolumeNearlyOutOfInodes
        expr: bulkhead_volume_inodes_used / bulkhead_volume_inodes > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            Volume {{ $labels.volume }} of {{ $labels.namespace }}/{{ $labels.pod }}
            has used {{ $value | humanizePercentage }} of its inodes.
          description: >-
            New files will fail with ENOSPC. Have the pod delete files, or raise the size in its manifest.
            For an ext4 or Memory volume that is written by hand, the attribute `inodes` raises them alone.
      - alert: BulkheadVolumeAbnormal
        expr: bulkhead_volume_abnormal == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Volume {{ $labels.volume }} of {{ $labels.namespace }}/{{ $labels.pod }} is abnormal.
          description: It is broken, unmounted or does not answer. The pod's VolumeAbnormal event gives the cause and the fix.
      - alert: BulkheadLayerNearlyFull
        expr: >-
          bulkhead_layer_used_bytes / (bulkhead_layer_limit_bytes or bulkhead_layer_capacity_bytes) > 0.9
          and bulkhead_layer_running == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            The writable layer of container {{ $labels.container }} of {{ $labels.namespace }}/{{ $labels.pod }}
            is {{ $value | humanizePercentage }} full.
          description: >-
            Writes will fail with ENOSPC, or kubelet will evict the pod at the container's ephemeral-storage limit.
            Have the container delete files, or raise that limit.
      - alert: BulkheadLayerNotBounded
        expr: bulkhead_layer_unbounded == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Container {{ $labels.container }} of {{ $labels.namespace }}/{{ $labels.pod }} can fill its node's disk.
          description: Its writable layer has no ceiling. The pod's LayerNotBounded event gives the cause and the fix.
      - alert: BulkheadDiskBudgetNearlySpent
        expr: bulkhead_disk_reserved_bytes / bulkhead_disk_budget_bytes > 0.9
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Volumes hold {{ $value | humanizePercentage }} of the disk budget on {{ or $labels.node $labels.instance }}.
          description: New Disk volumes will be refused there. Raise the chart value diskBudget, or add nodes.
      - alert: BulkheadDiskNearFloor
        # A share of the floor, so that one rule suits disks of every size. What is set aside is room too.
        expr: >-
          (bulkhead_disk_free_bytes + bulkhead_disk_set_aside_bytes or bulkhead_disk_free_bytes)
          < 1.2 * bulkhead_disk_min_free_bytes
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Only {{ $value | humanize1024 }}B of the disk is free on {{ or $labels.node $labels.instance }}.
          description: New Disk volumes are refused below minFree. Run `bulkhead doctor` there; the usual cause is the image cache.
      - alert: BulkheadNodeDiskFillingUp
        # One step, such as a new reserved volume or a pulled image, leaves the short window before `for` has passed.
        expr: >-
          bulkhead_node_disk_until_eviction_bytes
          and predict_linear(bulkhead_node_disk_until_eviction_bytes[10m], 3600) < 0
          and predict_linear(bulkhead_node_disk_until_eviction_bytes[4m], 3600) < 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: At this rate, kubelet on {{ or $labels.node $labels.instance }} evicts pods for want of disk within the hour.
          description: "`kubectl bulkhead top` and the dashboard show which pods are filling it."
      - alert: BulkheadNodeWithoutDriver
        # A driver that is down exports nothing, so this reads kube-state-metrics. It leaves out the nodes that take no
        # pods: those that are not ready, are cordoned, or still have the start-up taint. The hour covers a driver's pod
        # that was deleted and not replaced.
        expr: >-
          max by (node) (
            last_over_time(kube_pod_info{created_by_kind="DaemonSet", created_by_name=~".*bulkhead.*"}[1h])
            unless on (node, namespace, created_by_name)
            (kube_pod_info and on (namespace, pod) kube_pod_status_ready{condition="true"} == 1)
          )
          and on (node) kube_node_status_condition{condition="Ready", status="true"} == 1
          unless on (node) kube_node_spec_unschedulable == 1
          unless on (node) kube_node_spec_taint{key=~".*bulkhead.*/agent-not-ready"}
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: Node {{ $labels.node }} takes pods while its driver is down.
          description: >-
            Pods with Bulkhead volumes or adopted emptyDirs wait there in ContainerCreating. Cordon the node, and read
            the status and log of its driver's pod. For new nodes, use the chart value startupTaint.enabled.
      - alert: BulkheadPublishesFailing
        # A mistake in a pod's own attributes is not the node's fault, and ABORTED only marks an overlapping retry.
        # Kubelet retries every two minutes, so one failure alone leaves the window before `for` has passed.
        expr: >-
          sum without (method) (increase(bulkhead_call_duration_seconds_count{
            method="NodePublishVolume", code!~"OK|INVALID_ARGUMENT|OUT_OF_RANGE|ABORTED"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Publishes keep failing with {{ $labels.code }} on {{ or $labels.node $labels.instance }}.
          description: Pods there are stuck in ContainerCreating. Their FailedMount events give the cause.
      - alert: BulkheadDriverUnreachable
        # The PodMonitor's job has "bulkhead" in its name. In any other job, a driver is known by its earlier series.
        expr: >-
          up{job=~".*bulkhead.*"} == 0
          or (up == 0 and on (job, instance) last_over_time(bulkhead_volumes_unreadable[1d]))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The driver on {{ or $labels.node $labels.instance }} cannot be scraped.
          description: While it is down, pods with Bulkhead volumes can neither start nor end there. Read its pod's status and log.
      - alert: BulkheadDataDirUnreadable
        # A scrape leaves out the disk's series when it cannot read them, which would silence their alerts.
        expr: bulkhead_volumes_unreadable unless bulkhead_disk_free_bytes
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The driver on {{ or $labels.node $labels.instance }} cannot read its data dir's disk.
          description: New Disk volumes fail there. Read the driver's log and the node's kernel log.
      - alert: BulkheadVolumeHeld
        expr: bulkhead_volumes_held > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Volumes of pods that have ended are still in use on {{ or $labels.node $labels.instance }}.
          description: They keep their space until they are free. `bulkhead volumes` there lists them as held.
      - alert: BulkheadNodeShortOfRoom
        expr: bulkhead_volumes_short_of_room > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Writes to unreserved volumes fail on {{ or $labels.node $labels.instance }}, whose disk is at its floor.
          description: Their pods' NodeDiskLow events and `bulkhead doctor` there name what holds the disk.
