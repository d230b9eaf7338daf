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
            Have the pod delete files, or raise that size or limit. With growth.enabled,
            an inline volume grows by
            `kubectl bulkhead grow {{ $labels.pod }} {{ $labels.volume }} SIZE -n {{ $labels.namespace }}`,
            and a claim by its storage request.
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
            New files will fail with ENOSPC. Raise the attribute `inodes`, or the size. With growth.enabled, an inline
            volume grows by `kubectl bulkhead grow {{ $labels.pod }} {{ $labels.volume }} SIZE -n {{ $labels.namespace }}`.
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
          description: Find the fullest with `bulkhead volumes` there and give it a smaller size, or free the disk.
