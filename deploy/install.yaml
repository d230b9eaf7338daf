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
    app.kubernetes.io/version: 0.4.0
---
# Source: bulkhead/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bulkhead
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.4.0"
rules:
  # To size Memory and adopted volumes from the pod's limits, and to tell the pod's owner.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  # On a full disk, the driver lists events to learn which pod kubelet is evicting.
  - {apiGroups: [""], resources: [events], verbs: [create, list]}
  # To end a pod whose volume has shut down. An admission policy confines each driver to the pods of its own node.
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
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
    app.kubernetes.io/version: "0.4.0"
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
    app.kubernetes.io/version: 0.4.0
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: bulkhead
      app.kubernetes.io/instance: "bulkhead"
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # The new driver starts beside the old one, and takes over the data dir as soon as the old one exits.
      maxSurge: 10%
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: bulkhead
        app.kubernetes.io/name: bulkhead
        app.kubernetes.io/version: 0.4.0
      annotations:
        cluster-autoscaler.kubernetes.io/enable-ds-eviction: "false"
        kubectl.kubernetes.io/default-container: driver
    spec:
      serviceAccountName: bulkhead
      # A Service named bulkhead would otherwise set BULKHEAD_* variables.
      enableServiceLinks: false
      # A stopping driver waits up to 15 s for its replacement, and then up to 25 s for running calls.
      terminationGracePeriodSeconds: 50
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      containers:
        - name: driver
          image: "localhost/bulkhead:0.4.0"
          imagePullPolicy: IfNotPresent
          # Loop devices are tuned through /sys, which older containerd leaves read-only even when privileged.
          # The remount touches only this pod's copy. The node's /sys would not do: under kind it is read-only too.
          command: [sh, -c, "test -w /sys/block || mount -o remount,rw /sys; exec bulkhead serve"]
          # Variables, not flags, so that `bulkhead volumes` and `bulkhead doctor` see them under `kubectl exec`.
          env:
            - name: BULKHEAD_NODE_ID
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: BULKHEAD_ADOPT_SETTINGS
              value: "{\"attributes\":{},\"defaultSize\":\"10Gi\",\"headroom\":\"100%\",\"keepVolumes\":[\"gke-gcsfuse-tmp\"]}"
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
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 250m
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
            - name: layout-probe
              mountPath: /run/layout-probe
              readOnly: true
        - name: disk-reserve
          image: "localhost/bulkhead:0.4.0"
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -c
            - |
              trap exit TERM
              while :; do
                free=$(($(stat -f -c '%f * %S' /reserve) >> 20))
                if [ $free -lt 32 ]; then seconds=$((seconds + 5)); else seconds=80; fi
                if [ $seconds -gt 80 ]; then
                  test -s /reserve/file && echo "The node's disk is full. Releasing 8 MiB of the reserve."
                  truncate -s -8M /reserve/file
                  seconds=0 held=
                elif [ $free -gt 256 ] && [ -z "$held" ]; then
                  fallocate -l 32M /reserve/file; held=yes
                fi
                sleep 5 & wait
              done
          resources:
            requests: {cpu: 1m, memory: 4Mi}
            limits: {memory: 32Mi}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - name: disk-reserve
              mountPath: /reserve
      volumes:
        # With a wrong kubeletDir the driver must get to run, so that it can name the value to change.
        - name: kubelet-dir
          hostPath: {path: "/var/lib/kubelet", type: DirectoryOrCreate}
        # Shows `doctor` whether kubelet keeps emptyDirs where adoption expects.
        - name: layout-probe
          emptyDir: {sizeLimit: 1Mi}
        - name: disk-reserve
          emptyDir: {sizeLimit: 64Mi}
---
# Source: bulkhead/templates/csidriver.yaml
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: "bulkhead.csi"
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.4.0"
    # Without this, OpenShift admits the driver's inline volumes only in privileged namespaces.
    security.openshift.io/csi-ephemeral-volume-profile: restricted
  annotations:
    # For `kubectl bulkhead`. Only an admin can write here, whereas anybody can give a pod the driver's labels.
    bulkhead.csi/release: '{"adopt":{"attributes":{},"defaultSize":"10Gi","enabled":false,"headroom":"100%","keepVolumes":["gke-gcsfuse-tmp"],"largestSize":4398046511104,"runtimeClasses":["runc","crun","nvidia"]},"daemonSet":"bulkhead","name":"bulkhead","namespace":"kube-system","policies":["bulkhead-attributes","bulkhead-gate","bulkhead-grow","bulkhead-max-size","bulkhead-own-pods"]}'
spec:
  attachRequired: false
  # Kubelet then overwrites the attributes that name the pod, so that its author cannot forge them.
  podInfoOnMount: true
  fsGroupPolicy: File
  storageCapacity: false
  # Both from the start, because the list cannot be changed later.
  volumeLifecycleModes: [Ephemeral, Persistent]
---
# Source: bulkhead/templates/policy-attributes.yaml
# Refuses at `kubectl apply` the volumes that the driver would refuse on the node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bulkhead-attributes
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.4.0"
spec:
  # The driver checks again, so what cannot be evaluated here is left to it.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: "*"}
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets], operations: [CREATE, UPDATE], scope: "*"}
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE, UPDATE], scope: "*"}
  matchConditions:
    - name: has-new-or-changed-volumes
      expression: |-
        [
          [(request.kind.kind == 'Pod' ? dyn(object) :
            request.kind.kind == 'CronJob' ? dyn(object).spec.jobTemplate.spec.template : dyn(object).spec.template).spec.?volumes.orValue([])]
          .map(volumes, size(volumes) > 1000 ? [] : volumes)[0].filter(v, has(v.csi) && v.csi.driver == 'bulkhead.csi' && v.name != 'bulkhead-csi-gate')
        ].all(own, size(own) > 0 && (oldObject == null || own !=
          [(request.kind.kind == 'Pod' ? dyn(oldObject) :
            request.kind.kind == 'CronJob' ? dyn(oldObject).spec.jobTemplate.spec.template : dyn(oldObject).spec.template).spec.?volumes.orValue([])]
          .map(volumes, size(volumes) > 1000 ? [] : volumes)[0].filter(v, has(v.csi) && v.csi.driver == 'bulkhead.csi' && v.name != 'bulkhead-csi-gate')))
  variables:
    - name: podInfo
      expression: "['pod.name', 'pod.namespace', 'pod.uid', 'serviceAccount.name', 'ephemeral'].map(key, 'csi.storage.k8s.io/' + key)"
    - name: smallest
      expression: '{"tmpfs": 4096, "ext4": 1048576, "xfs": 314572800}'
    - name: typed
      expression: |-
        [(request.kind.kind == 'Pod' ? dyn(object) :
          request.kind.kind == 'CronJob' ? dyn(object).spec.jobTemplate.spec.template : dyn(object).spec.template).spec.?volumes.orValue([])]
        .map(volumes, size(volumes) > 1000 ? [] : volumes)[0].filter(v, has(v.csi) && v.csi.driver == 'bulkhead.csi' && v.name != 'bulkhead-csi-gate').map(v, {
          'name': dyn(v.name),
          'attributes': dyn(v.csi.?volumeAttributes.orValue({})),
          'typed': dyn({
            'fsType': v.csi.?fsType.orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?'),
            'bytes': v.csi.?volumeAttributes[?'csi.storage.k8s.io/size'].orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?'),
            'size': v.csi.?volumeAttributes.?size.orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?'),
            'medium': v.csi.?volumeAttributes.?medium.orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?'),
            'inodes': v.csi.?volumeAttributes.?inodes.orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?'),
            'mode': v.csi.?volumeAttributes.?mode.orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?'),
            'noexec': v.csi.?volumeAttributes.?noexec.orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?'),
            'crashSafe': v.csi.?volumeAttributes.?crashSafe.orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?'),
            'evictAt': v.csi.?volumeAttributes.?evictAt.orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?'),
            'nosuid': v.csi.?volumeAttributes.?nosuid.orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?'),
            'nodev': v.csi.?volumeAttributes.?nodev.orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?'),
            'owner': v.csi.?volumeAttributes.?owner.orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?'),
            'reserve': v.csi.?volumeAttributes.?reserve.orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?'),
            'maxBandwidth': v.csi.?volumeAttributes.?maxBandwidth.orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?'),
            'maxIOPS': v.csi.?volumeAttributes.?maxIOPS.orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?')
          })
        })
    - name: volumes
      expression: |-
        variables.typed.map(v,
          [v.typed.fsType != '' ? string(v.typed.fsType) : v.typed.medium.lowerAscii() == 'memory' ? 'tmpfs' : 'ext4'].map(fs,
          [v.typed.bytes != '' ? string(v.typed.bytes) : v.typed.size != '' || fs == 'tmpfs' ? string(v.typed.size) : ""].map(text, {
            'name': v.name,
            'attributes': v.attributes,
            'typed': v.typed,
            'fs': dyn(fs),
            'sizeText': dyn(text),
            'size': dyn(
              !(v.typed.bytes != '' ? text.matches('^[0-9]{1,32}$') :
                (text.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') && (!text.matches('[mun]$') || quantity(text).isGreaterThan(quantity('4095'))))) ? -1 :
              [quantity(text)].map(q, q.isGreaterThan(quantity('9007199254740992')) ? 9007199254740992 :
                [int(q.asApproximateFloat() / 4096.0 + 0.5) * 4096].map(near,
                  q.isGreaterThan(quantity(string(near))) ? near + 4096 : near)[0])[0])
          })[0])[0])
  validations:
    - expression: |-
        !variables.volumes.exists(v, size(v.attributes) + size(variables.podInfo.filter(key, !(key in v.attributes))) > 64)
      messageExpression: |-
        [variables.volumes.filter(v, size(v.attributes) + size(variables.podInfo.filter(key, !(key in v.attributes))) > 64)[0]]
        .map(v, 'volume "' + v.name + '": ' +
          string(size(v.attributes)) + ' attributes are too many; give at most 59')[0]
    - expression: |-
        !variables.volumes.exists(v, size(v.attributes) <= 64 && v.attributes.exists(key, size(bytes(v.attributes[key])) > 4096 && !(key in variables.podInfo)))
      messageExpression: |-
        [variables.volumes.filter(v, size(v.attributes) <= 64 && v.attributes.exists(key, size(bytes(v.attributes[key])) > 4096 && !(key in variables.podInfo)))[0]]
        .map(v, 'volume "' + v.name + '": ' +
          v.attributes.filter(key, size(bytes(v.attributes[key])) > 4096 && !(key in variables.podInfo)).map(key,
            'the value of ' + strings.quote(size(key) > 40 ? key.substring(0, 37) + '...' : key) + ' is too long; give at most 4096 bytes')[0])[0]
    - expression: |-
        !variables.volumes.exists(v, size(v.attributes) <= 64 && v.attributes.exists(key, !(key in ["csi.storage.k8s.io/size","size","medium","inodes","mode","noexec","crashSafe","evictAt","nosuid","nodev","owner","reserve","maxBandwidth","maxIOPS"]) &&
          !["csi.storage.k8s.io/", "storage.kubernetes.io/"].exists(prefix, key.startsWith(prefix))))
      messageExpression: |-
        [variables.volumes.filter(v, size(v.attributes) <= 64 && v.attributes.exists(key, !(key in ["csi.storage.k8s.io/size","size","medium","inodes","mode","noexec","crashSafe","evictAt","nosuid","nodev","owner","reserve","maxBandwidth","maxIOPS"]) &&
          !["csi.storage.k8s.io/", "storage.kubernetes.io/"].exists(prefix, key.startsWith(prefix))))[0]]
        .map(v, 'volume "' + v.name + '": ' +
          [v.attributes.filter(key, !(key in ["csi.storage.k8s.io/size","size","medium","inodes","mode","noexec","crashSafe","evictAt","nosuid","nodev","owner","reserve","maxBandwidth","maxIOPS"]) &&
            !["csi.storage.k8s.io/", "storage.kubernetes.io/"].exists(prefix, key.startsWith(prefix))).min()]
          .map(key, 'unknown attribute ' + strings.quote(size(key) > 40 ? key.substring(0, 37) + '...' : key) + '; use ' + [
              ['bandw|bps|throughput', 'maxBandwidth'], ['iops', 'maxIOPS'],
              ['fs.?type', 'fsType'], ['read.?only', 'readOnly'],
              ['k8s.*size', 'csi.storage.k8s.io/size'], ['evic', 'evictAt'], ['inod', 'inodes'],
              ['siz|capac|storage|limit', 'size'], ['med|type', 'medium'], ['mod', 'mode'], ['exe', 'noexec'], ['crash|safe', 'crashSafe'],
              ['suid', 'nosuid'], ['dev', 'nodev'], ['own|uid|user', 'owner'], ['reserv', 'reserve']
            ].filter(hint, key.lowerAscii().matches(hint[0]))
            .map(hint, '`' + hint[1] + '`' + (hint[1] in ['fsType', 'readOnly'] ? ' beside `driver`, outside volumeAttributes' : ''))[?0]
            .orValue('one of csi.storage.k8s.io/size, size, medium, inodes, mode, noexec, crashSafe, evictAt, nosuid, nodev, owner, reserve, maxBandwidth, maxIOPS'))[0])[0]
    - expression: |-
        !variables.volumes.exists(v, !(v.typed.medium.lowerAscii() in ['', 'disk', 'memory']))
      messageExpression: |-
        [variables.volumes.filter(v, !(v.typed.medium.lowerAscii() in ['', 'disk', 'memory']))[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'medium: ' + strings.quote(size(v.typed.medium) > 40 ? v.typed.medium.substring(0, 37) + '...' : v.typed.medium) + ' is not a medium; write Disk or Memory')[0]
    - expression: |-
        !variables.volumes.exists(v, !(v.fs in ['ext4', 'xfs', 'tmpfs']))
      messageExpression: |-
        [variables.volumes.filter(v, !(v.fs in ['ext4', 'xfs', 'tmpfs']))[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'fsType: ' + strings.quote(size(v.typed.fsType) > 40 ? v.typed.fsType.substring(0, 37) + '...' : v.typed.fsType) +
          ' is not supported; write ext4 or xfs for Disk, or tmpfs for Memory')[0]
    - expression: |-
        !variables.volumes.exists(v, v.typed.medium.lowerAscii() == (v.fs == 'tmpfs' ? 'disk' : 'memory'))
      messageExpression: |-
        [variables.volumes.filter(v, v.typed.medium.lowerAscii() == (v.fs == 'tmpfs' ? 'disk' : 'memory'))[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'fsType: "' + v.fs + '" contradicts medium ' + v.typed.medium + '; remove one of the two')[0]
    - expression: |-
        !variables.volumes.exists(v, !(v.typed.crashSafe in ['', 'true', 'false']))
      messageExpression: |-
        [variables.volumes.filter(v, !(v.typed.crashSafe in ['', 'true', 'false']))[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'crashSafe: ' + strings.quote(size(v.typed.crashSafe) > 40 ? v.typed.crashSafe.substring(0, 37) + '...' : v.typed.crashSafe) + ' is not a boolean; write "true" or "false"')[0]
    - expression: |-
        !variables.volumes.exists(v, !(v.typed.reserve in ['', 'true', 'false']))
      messageExpression: |-
        [variables.volumes.filter(v, !(v.typed.reserve in ['', 'true', 'false']))[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'reserve: ' + strings.quote(size(v.typed.reserve) > 40 ? v.typed.reserve.substring(0, 37) + '...' : v.typed.reserve) + ' is not a boolean; write "true" or "false"')[0]
    - expression: |-
        !variables.volumes.exists(v, !(v.typed.noexec in ['', 'true', 'false']))
      messageExpression: |-
        [variables.volumes.filter(v, !(v.typed.noexec in ['', 'true', 'false']))[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'noexec: ' + strings.quote(size(v.typed.noexec) > 40 ? v.typed.noexec.substring(0, 37) + '...' : v.typed.noexec) + ' is not a boolean; write "true" or "false"')[0]
    - expression: |-
        !variables.volumes.exists(v, !(v.typed.nosuid in ['', 'true', 'false']))
      messageExpression: |-
        [variables.volumes.filter(v, !(v.typed.nosuid in ['', 'true', 'false']))[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'nosuid: ' + strings.quote(size(v.typed.nosuid) > 40 ? v.typed.nosuid.substring(0, 37) + '...' : v.typed.nosuid) + ' is not a boolean; write "true" or "false"')[0]
    - expression: |-
        !variables.volumes.exists(v, !(v.typed.nodev in ['', 'true', 'false']))
      messageExpression: |-
        [variables.volumes.filter(v, !(v.typed.nodev in ['', 'true', 'false']))[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'nodev: ' + strings.quote(size(v.typed.nodev) > 40 ? v.typed.nodev.substring(0, 37) + '...' : v.typed.nodev) + ' is not a boolean; write "true" or "false"')[0]
    - expression: |-
        !variables.volumes.exists(v, v.typed.crashSafe != '' && v.fs != 'ext4')
      messageExpression: |-
        [variables.volumes.filter(v, v.typed.crashSafe != '' && v.fs != 'ext4')[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'crashSafe: "' + v.typed.crashSafe + '" applies only to Disk with ext4, not to ' + v.fs + '; remove it')[0]
    - expression: |-
        !variables.volumes.exists(v, v.typed.reserve != '' && v.fs == 'tmpfs')
      messageExpression: |-
        [variables.volumes.filter(v, v.typed.reserve != '' && v.fs == 'tmpfs')[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'reserve: ' + strings.quote(size(v.typed.reserve) > 40 ? v.typed.reserve.substring(0, 37) + '...' : v.typed.reserve) + ' applies only to Disk, not to Memory; remove it')[0]
    - expression: |-
        !variables.volumes.exists(v, v.typed.maxBandwidth != '' && v.fs == 'tmpfs')
      messageExpression: |-
        [variables.volumes.filter(v, v.typed.maxBandwidth != '' && v.fs == 'tmpfs')[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'maxBandwidth: ' + strings.quote(size(v.typed.maxBandwidth) > 40 ? v.typed.maxBandwidth.substring(0, 37) + '...' : v.typed.maxBandwidth) + ' applies only to Disk, not to Memory; remove it')[0]
    - expression: |-
        !variables.volumes.exists(v, v.typed.maxIOPS != '' && v.fs == 'tmpfs')
      messageExpression: |-
        [variables.volumes.filter(v, v.typed.maxIOPS != '' && v.fs == 'tmpfs')[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'maxIOPS: ' + strings.quote(size(v.typed.maxIOPS) > 40 ? v.typed.maxIOPS.substring(0, 37) + '...' : v.typed.maxIOPS) + ' applies only to Disk, not to Memory; remove it')[0]
    - expression: |-
        !variables.volumes.exists(v, v.typed.reserve == 'false')
      messageExpression: |-
        [variables.volumes.filter(v, v.typed.reserve == 'false')[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'reserve: "false" is not allowed on this cluster; remove it, or have the chart value unreserved.enabled turned on')[0]
    - expression: |-
        !variables.volumes.exists(v, v.typed.bytes != '' && v.typed.size != '')
      messageExpression: |-
        [variables.volumes.filter(v, v.typed.bytes != '' && v.typed.size != '')[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'csi.storage.k8s.io/size and size are both set; keep one')[0]
    - expression: |-
        !variables.volumes.exists(v, v.typed.bytes != '' && v.size < 0)
      messageExpression: |-
        [variables.volumes.filter(v, v.typed.bytes != '' && v.size < 0)[0]]
        .map(v, 'volume "' + v.name + '": ' +
          (v.typed.bytes != '' ? 'csi.storage.k8s.io/size: ' : v.typed.size != '' ? 'size: ' : 'the default size ') +
          strings.quote(size(v.sizeText) > 40 ? v.sizeText.substring(0, 37) + '...' : v.sizeText) + ' is not a plain decimal number of bytes; write ' +
          ((v.sizeText.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') && (!v.sizeText.matches('[mun]$') || quantity(v.sizeText).isGreaterThan(quantity('4095')))) ? [string(v.sizeText)] :
            [v.sizeText.matches(r"^[0-9]{1,3}([,_ '][0-9]{3})+($|[^0-9])") ?
              v.sizeText.findAll("[^,_ ']+").join() : v.sizeText.replace(',', '.')]
            .filter(s, s.matches(r'^[0-9]{1,32}(\.[0-9]{1,32})? *([kmgtpeKMGTPE][iI]?)?([bB]|[bB]ytes?)?$'))
            .map(s, [s.find('^[0-9.]+')].map(number, [s.upperAscii().replace('BYTE', 'B').find('[KMGTPE]')].map(prefix,
              prefix == '' ? [number] :
              s.matches('[iI]') || !s.matches('[bB]') ? [number + prefix + 'i'] :
              [number + prefix.replace('K', 'k'), number + prefix + 'i'])[0])[0])[?0].orValue([]))
          .map(meant, [quantity(meant)].map(q, q.isGreaterThan(quantity('9007199254740992')) ? 9007199254740992 :
            [int(q.asApproximateFloat() / 1.0 + 0.5) * 1].map(near,
              q.isGreaterThan(quantity(string(near))) ? near + 1 : near)[0])[0])
          .filter(count, count > 0 && count < 9007199254740992).map(count, '"' + string(count) + '"')[?0]
          .orValue('digits only, such as "1073741824"') + (v.sizeText.matches('[0-9][eE][+-]?[0-9]') ?
            ' (Helm prints an unquoted number this way, so quote it in your values)' :
            ', or use the key size for a quantity such as 1Gi'))[0]
    - expression: |-
        !variables.volumes.exists(v, v.typed.size != '' && v.size < 0)
      messageExpression: |-
        [variables.volumes.filter(v, v.typed.size != '' && v.size < 0)[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'size: ' + strings.quote(size(v.typed.size) > 40 ? v.typed.size.substring(0, 37) + '...' : v.typed.size) +
          ' is not a Kubernetes quantity of bytes; write ' + [
            ((v.sizeText.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') && (!v.sizeText.matches('[mun]$') || quantity(v.sizeText).isGreaterThan(quantity('4095')))) ? [string(v.sizeText)] :
              [v.sizeText.matches(r"^[0-9]{1,3}([,_ '][0-9]{3})+($|[^0-9])") ?
                v.sizeText.findAll("[^,_ ']+").join() : v.sizeText.replace(',', '.')]
              .filter(s, s.matches(r'^[0-9]{1,32}(\.[0-9]{1,32})? *([kmgtpeKMGTPE][iI]?)?([bB]|[bB]ytes?)?$'))
              .map(s, [s.find('^[0-9.]+')].map(number, [s.upperAscii().replace('BYTE', 'B').find('[KMGTPE]')].map(prefix,
                prefix == '' ? [number] :
                s.matches('[iI]') || !s.matches('[bB]') ? [number + prefix + 'i'] :
                [number + prefix.replace('K', 'k'), number + prefix + 'i'])[0])[0])[?0].orValue([]))
          ].map(meant, size(meant) > 0 ? meant.join(' or ') : 'one such as 64Mi, 1.5Gi or 500M')[0])[0]
    - expression: |-
        !variables.volumes.exists(v, v.sizeText == '' && v.fs != 'tmpfs')
      messageExpression: |-
        [variables.volumes.filter(v, v.sizeText == '' && v.fs != 'tmpfs')[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'a Disk volume needs a size; add one such as `size: 1Gi` to its volumeAttributes')[0]
    - expression: |-
        !variables.volumes.exists(v, v.size == 9007199254740992 && quantity(v.sizeText).isGreaterThan(quantity('9223372036854771712')))
      messageExpression: |-
        [variables.volumes.filter(v, v.size == 9007199254740992 && quantity(v.sizeText).isGreaterThan(quantity('9223372036854771712')))[0]]
        .map(v, 'volume "' + v.name + '": ' +
          (v.typed.bytes != '' ? 'csi.storage.k8s.io/size: ' : v.typed.size != '' ? 'size: ' : 'the default size ') +
          strings.quote(size(v.sizeText) > 40 ? v.sizeText.substring(0, 37) + '...' : v.sizeText) + ' does not fit 64 bits; write the size that the pod needs')[0]
    - expression: |-
        !variables.volumes.exists(v, v.size >= 0 && (v.size < variables.smallest[v.fs] || v.typed.bytes + v.typed.size != '' &&
          !quantity(v.sizeText).isGreaterThan(quantity(string(variables.smallest[v.fs] - 1)))))
      messageExpression: |-
        [variables.volumes.filter(v, v.size >= 0 && (v.size < variables.smallest[v.fs] || v.typed.bytes + v.typed.size != '' &&
          !quantity(v.sizeText).isGreaterThan(quantity(string(variables.smallest[v.fs] - 1)))))[0]]
        .map(v, 'volume "' + v.name + '": ' +
          (v.typed.bytes != '' ? 'csi.storage.k8s.io/size: ' : v.typed.size != '' ? 'size: ' : 'the default size ') +
          strings.quote(size(v.sizeText) > 40 ? v.sizeText.substring(0, 37) + '...' : v.sizeText) + (v.sizeText.matches('^[0-9]+$') ? ' counts bytes, and' : '') +
          ' is below the smallest size for ' + v.fs + '; ask for at least ' + string(variables.smallest[v.fs]) +
          ' (' + {"tmpfs": "4Ki", "ext4": "1Mi", "xfs": "300Mi"}[v.fs] + (v.fs == 'xfs' ? '), or use fsType ext4' : ')'))[0]
    - expression: |-
        !variables.volumes.exists(v, v.typed.reserve == 'false' && v.size > 4398046511104)
      messageExpression: |-
        [variables.volumes.filter(v, v.typed.reserve == 'false' && v.size > 4398046511104)[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'reserve: "false" allows at most ' + "4Ti" + ', not ' + v.sizeText + '; lower the size')[0]
    - expression: |-
        !variables.volumes.exists(v, v.typed.inodes != '' && v.fs == 'xfs')
      messageExpression: |-
        [variables.volumes.filter(v, v.typed.inodes != '' && v.fs == 'xfs')[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'inodes: ' + strings.quote(size(v.typed.inodes) > 40 ? v.typed.inodes.substring(0, 37) + '...' : v.typed.inodes) +
          ' cannot be enforced on xfs; remove it, or use fsType ext4')[0]
    - expression: |-
        !variables.volumes.exists(v, !(v.typed.inodes in ['', 'max']) && (!v.typed.inodes.matches('^[0-9]{1,18}$') || int(v.typed.inodes) < 16))
      messageExpression: |-
        [variables.volumes.filter(v, !(v.typed.inodes in ['', 'max']) && (!v.typed.inodes.matches('^[0-9]{1,18}$') || int(v.typed.inodes) < 16))[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'inodes: ' + strings.quote(size(v.typed.inodes) > 40 ? v.typed.inodes.substring(0, 37) + '...' : v.typed.inodes) +
          ' is not a whole number of at least 16; write one such as "10000"')[0]
    - expression: |-
        !variables.volumes.exists(v, !(v.typed.inodes in ['', 'max']) && v.size >= 0 && int(v.typed.inodes) > [[256, int(v.size) / (v.fs == 'tmpfs' || v.typed.reserve == 'false' ? 1024 : 4096)].max(), 2147483648].min())
      messageExpression: |-
        [variables.volumes.filter(v, !(v.typed.inodes in ['', 'max']) && v.size >= 0 && int(v.typed.inodes) > [[256, int(v.size) / (v.fs == 'tmpfs' || v.typed.reserve == 'false' ? 1024 : 4096)].max(), 2147483648].min())[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'inodes: "' + v.typed.inodes + '" is more than one per ' +
          (v.fs == 'tmpfs' || v.typed.reserve == 'false' ? "1Ki" : "4Ki") + ' of the size; write at most ' +
          string([[256, int(v.size) / (v.fs == 'tmpfs' || v.typed.reserve == 'false' ? 1024 : 4096)].max(), 2147483648].min()))[0]
    - expression: |-
        !variables.volumes.exists(v, !v.typed.mode.matches('^(0?[0-7]{3,4})?$'))
      messageExpression: |-
        [variables.volumes.filter(v, !v.typed.mode.matches('^(0?[0-7]{3,4})?$'))[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'mode: ' + strings.quote(size(v.typed.mode) > 40 ? v.typed.mode.substring(0, 37) + '...' : v.typed.mode) +
          ' is not an octal mode; write one such as "0770" or "1777", in quotes')[0]
    - expression: |-
        !variables.volumes.exists(v, v.typed.owner != '' && !(v.typed.owner.matches('^[0-9]{1,10}(:[0-9]{1,10})?$') &&
          v.typed.owner.split(':').all(id, int(id) <= 4294967294)))
      messageExpression: |-
        [variables.volumes.filter(v, v.typed.owner != '' && !(v.typed.owner.matches('^[0-9]{1,10}(:[0-9]{1,10})?$') &&
          v.typed.owner.split(':').all(id, int(id) <= 4294967294)))[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'owner: ' + strings.quote(size(v.typed.owner) > 40 ? v.typed.owner.substring(0, 37) + '...' : v.typed.owner) +
          ' is not a UID or UID:GID; write numbers such as "999" or "999:999", in quotes')[0]
    - expression: |-
        !variables.volumes.exists(v, v.typed.evictAt.endsWith('%') && !(v.typed.evictAt.matches(r'^[0-9]{1,3}(\.[0-9]{1,6})?%$') &&
          [double(v.typed.evictAt.replace('%', ''))].all(share, share > 0.0 && share <= 100.0)))
      messageExpression: |-
        [variables.volumes.filter(v, v.typed.evictAt.endsWith('%') && !(v.typed.evictAt.matches(r'^[0-9]{1,3}(\.[0-9]{1,6})?%$') &&
          [double(v.typed.evictAt.replace('%', ''))].all(share, share > 0.0 && share <= 100.0)))[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'evictAt: ' + strings.quote(size(v.typed.evictAt) > 40 ? v.typed.evictAt.substring(0, 37) + '...' : v.typed.evictAt) +
          ' is not a share above 0% and up to 100%; write one such as 90%')[0]
    - expression: |-
        !variables.volumes.exists(v, v.typed.evictAt != '' && !v.typed.evictAt.endsWith('%') &&
        !(v.typed.evictAt.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') && (!v.typed.evictAt.matches('[mun]$') || quantity(v.typed.evictAt).isGreaterThan(quantity('4095')))))
      messageExpression: |-
        [variables.volumes.filter(v, v.typed.evictAt != '' && !v.typed.evictAt.endsWith('%') &&
        !(v.typed.evictAt.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') && (!v.typed.evictAt.matches('[mun]$') || quantity(v.typed.evictAt).isGreaterThan(quantity('4095')))))[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'evictAt: ' + strings.quote(size(v.typed.evictAt) > 40 ? v.typed.evictAt.substring(0, 37) + '...' : v.typed.evictAt) +
          ' is not a Kubernetes quantity of bytes; write ' + [
            ((v.typed.evictAt.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') && (!v.typed.evictAt.matches('[mun]$') || quantity(v.typed.evictAt).isGreaterThan(quantity('4095')))) ? [string(v.typed.evictAt)] :
              [v.typed.evictAt.matches(r"^[0-9]{1,3}([,_ '][0-9]{3})+($|[^0-9])") ?
                v.typed.evictAt.findAll("[^,_ ']+").join() : v.typed.evictAt.replace(',', '.')]
              .filter(s, s.matches(r'^[0-9]{1,32}(\.[0-9]{1,32})? *([kmgtpeKMGTPE][iI]?)?([bB]|[bB]ytes?)?$'))
              .map(s, [s.find('^[0-9.]+')].map(number, [s.upperAscii().replace('BYTE', 'B').find('[KMGTPE]')].map(prefix,
                prefix == '' ? [number] :
                s.matches('[iI]') || !s.matches('[bB]') ? [number + prefix + 'i'] :
                [number + prefix.replace('K', 'k'), number + prefix + 'i'])[0])[0])[?0].orValue([]))
          ].map(meant, size(meant) > 0 ? meant.join(' or ') : 'one such as 64Mi, 1.5Gi or 500M')[0])[0]
    - expression: |-
        !variables.volumes.exists(v, v.typed.evictAt != '' && !v.typed.evictAt.endsWith('%') && v.typed.evictAt.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') &&
        !quantity(v.typed.evictAt).isGreaterThan(quantity('4095')))
      messageExpression: |-
        [variables.volumes.filter(v, v.typed.evictAt != '' && !v.typed.evictAt.endsWith('%') && v.typed.evictAt.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') &&
        !quantity(v.typed.evictAt).isGreaterThan(quantity('4095')))[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'evictAt: ' + strings.quote(size(v.typed.evictAt) > 40 ? v.typed.evictAt.substring(0, 37) + '...' : v.typed.evictAt) +
          ' counts bytes, and is below 4Ki; write a share such as 90%, or a quantity')[0]
    - expression: |-
        !variables.volumes.exists(v, v.typed.evictAt != '' && !v.typed.evictAt.endsWith('%') && v.typed.evictAt.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') &&
        quantity(v.typed.evictAt).isGreaterThan(quantity(v.size >= 0 && v.size < 9007199254740992 ? string(v.size) : '9223372036854771712')))
      messageExpression: |-
        [variables.volumes.filter(v, v.typed.evictAt != '' && !v.typed.evictAt.endsWith('%') && v.typed.evictAt.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') &&
        quantity(v.typed.evictAt).isGreaterThan(quantity(v.size >= 0 && v.size < 9007199254740992 ? string(v.size) : '9223372036854771712')))[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'evictAt: ' + strings.quote(size(v.typed.evictAt) > 40 ? v.typed.evictAt.substring(0, 37) + '...' : v.typed.evictAt) +
          ' is above the size and could never be reached; write a share such as 90%')[0]
    - expression: |-
        !variables.volumes.exists(v, v.typed.maxBandwidth != '' && [v.typed.maxBandwidth.endsWith('/s') ? v.typed.maxBandwidth.substring(0, size(v.typed.maxBandwidth) - 2) : string(v.typed.maxBandwidth)]
        .all(rate, !(rate.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') && (!rate.matches('[mun]$') || quantity(rate).isGreaterThan(quantity('4095'))))))
      messageExpression: |-
        [variables.volumes.filter(v, v.typed.maxBandwidth != '' && [v.typed.maxBandwidth.endsWith('/s') ? v.typed.maxBandwidth.substring(0, size(v.typed.maxBandwidth) - 2) : string(v.typed.maxBandwidth)]
        .all(rate, !(rate.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') && (!rate.matches('[mun]$') || quantity(rate).isGreaterThan(quantity('4095'))))))[0]]
        .map(v, 'volume "' + v.name + '": ' +
          [v.typed.maxBandwidth.endsWith('/s') ? v.typed.maxBandwidth.substring(0, size(v.typed.maxBandwidth) - 2) : string(v.typed.maxBandwidth)].map(rate,
          'maxBandwidth: ' + strings.quote(size(rate) > 40 ? rate.substring(0, 37) + '...' : rate) +
          ' is not a Kubernetes quantity of bytes; write ' + [
            ((rate.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') && (!rate.matches('[mun]$') || quantity(rate).isGreaterThan(quantity('4095')))) ? [string(rate)] :
              [rate.matches(r"^[0-9]{1,3}([,_ '][0-9]{3})+($|[^0-9])") ?
                rate.findAll("[^,_ ']+").join() : rate.replace(',', '.')]
              .filter(s, s.matches(r'^[0-9]{1,32}(\.[0-9]{1,32})? *([kmgtpeKMGTPE][iI]?)?([bB]|[bB]ytes?)?$'))
              .map(s, [s.find('^[0-9.]+')].map(number, [s.upperAscii().replace('BYTE', 'B').find('[KMGTPE]')].map(prefix,
                prefix == '' ? [number] :
                s.matches('[iI]') || !s.matches('[bB]') ? [number + prefix + 'i'] :
                [number + prefix.replace('K', 'k'), number + prefix + 'i'])[0])[0])[?0].orValue([]))
          ].map(meant, size(meant) > 0 ? meant.join(' or ') : 'one such as 64Mi, 1.5Gi or 500M')[0])[0])[0]
    - expression: |-
        !variables.volumes.exists(v, v.typed.maxBandwidth != '' && [v.typed.maxBandwidth.endsWith('/s') ? v.typed.maxBandwidth.substring(0, size(v.typed.maxBandwidth) - 2) : string(v.typed.maxBandwidth)]
        .all(rate, (rate.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') && (!rate.matches('[mun]$') || quantity(rate).isGreaterThan(quantity('4095')))) &&
          (!quantity(rate).isGreaterThan(quantity('65535')) || quantity(rate).isGreaterThan(quantity('9223372036854771712')))))
      messageExpression: |-
        [variables.volumes.filter(v, v.typed.maxBandwidth != '' && [v.typed.maxBandwidth.endsWith('/s') ? v.typed.maxBandwidth.substring(0, size(v.typed.maxBandwidth) - 2) : string(v.typed.maxBandwidth)]
        .all(rate, (rate.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') && (!rate.matches('[mun]$') || quantity(rate).isGreaterThan(quantity('4095')))) &&
          (!quantity(rate).isGreaterThan(quantity('65535')) || quantity(rate).isGreaterThan(quantity('9223372036854771712')))))[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'maxBandwidth: ' + strings.quote(size(v.typed.maxBandwidth) > 40 ? v.typed.maxBandwidth.substring(0, 37) + '...' : v.typed.maxBandwidth) +
          ' counts bytes a second, and is below ' + "64Ki" + ' or does not fit 64 bits; write one such as 50Mi')[0]
    - expression: |-
        !variables.volumes.exists(v, v.typed.maxIOPS != '' && (!v.typed.maxIOPS.matches('^[0-9]{1,9}$') || int(v.typed.maxIOPS) < 10))
      messageExpression: |-
        [variables.volumes.filter(v, v.typed.maxIOPS != '' && (!v.typed.maxIOPS.matches('^[0-9]{1,9}$') || int(v.typed.maxIOPS) < 10))[0]]
        .map(v, 'volume "' + v.name + '": ' +
          'maxIOPS: ' + strings.quote(size(v.typed.maxIOPS) > 40 ? v.typed.maxIOPS.substring(0, 37) + '...' : v.typed.maxIOPS) +
          ' is not a whole number from 10 to 999999999; write one such as "500"')[0]
---
# Source: bulkhead/templates/policy-evict-at.yaml
# Warns at `kubectl apply` that evictAt will evict nothing on this cluster.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bulkhead-evict-at
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.4.0"
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: "*"}
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets], operations: [CREATE, UPDATE], scope: "*"}
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE, UPDATE], scope: "*"}
  matchConditions:
    - name: has-new-or-changed-volumes
      expression: |-
        [
          [(request.kind.kind == 'Pod' ? dyn(object) :
            request.kind.kind == 'CronJob' ? dyn(object).spec.jobTemplate.spec.template : dyn(object).spec.template).spec.?volumes.orValue([])]
          .map(volumes, size(volumes) > 1000 ? [] : volumes)[0].filter(v, has(v.csi) && v.csi.driver == 'bulkhead.csi' && v.name != 'bulkhead-csi-gate')
        ].all(own, size(own) > 0 && (oldObject == null || own !=
          [(request.kind.kind == 'Pod' ? dyn(oldObject) :
            request.kind.kind == 'CronJob' ? dyn(oldObject).spec.jobTemplate.spec.template : dyn(oldObject).spec.template).spec.?volumes.orValue([])]
          .map(volumes, size(volumes) > 1000 ? [] : volumes)[0].filter(v, has(v.csi) && v.csi.driver == 'bulkhead.csi' && v.name != 'bulkhead-csi-gate')))
  variables:
    - name: marked
      expression: |-
        [(request.kind.kind == 'Pod' ? dyn(object) :
          request.kind.kind == 'CronJob' ? dyn(object).spec.jobTemplate.spec.template : dyn(object).spec.template).spec.?volumes.orValue([])]
        .map(volumes, size(volumes) > 1000 ? [] : volumes)[0].filter(v, has(v.csi) && v.csi.driver == 'bulkhead.csi' && v.name != 'bulkhead-csi-gate')
        .filter(v, v.csi.?volumeAttributes.?evictAt.orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?') != '')
  validations:
    - expression: size(variables.marked) == 0
      messageExpression: |-
        'volume "' + variables.marked[0].name + '": evictAt only gives an event, ' +
        "because the chart's value eviction is warn; to have the pod evicted, ask the admin for eviction=enforce"
---
# Source: bulkhead/templates/policy-gate.yaml
# Refuses a gate that is not its namespace's. The driver takes a gate's word for that namespace's settings.
# The driver serves a gate whatever the values are, so no value turns this off.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bulkhead-gate
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.4.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: "*"}
  matchConditions:
    - name: has-a-gate
      expression: object.spec.?volumes.orValue([]).exists(v, v.name == 'bulkhead-csi-gate' && has(v.csi))
  variables:
    - name: podNamespace
      expression: dyn(namespaceObject)
    - name: settings
      expression: |-
        {
          ?'adopt': variables.podNamespace.metadata.?labels[?'bulkhead.csi/adopt'],
          ?'default-size': variables.podNamespace.metadata.?annotations[?'bulkhead.csi/default-size'],
          ?'max-size': variables.podNamespace.metadata.?annotations[?'bulkhead.csi/max-size'],
          ?'headroom': variables.podNamespace.metadata.?annotations[?'bulkhead.csi/headroom'],
          ?'keep-emptydir': variables.podNamespace.metadata.?annotations[?'bulkhead.csi/keep-emptydir']
        }
  validations:
    - expression: |-
        variables.settings[?'adopt'].orValue('') in ["all", "sized", "whole-pod"] &&
        object.spec.volumes.all(v, v.name != 'bulkhead-csi-gate' || dyn(v.csi.?volumeAttributes.orValue({})) == variables.settings)
      message: the volume bulkhead-csi-gate is for adoption to add, with its namespace's settings; remove it and its mount
---
# Source: bulkhead/templates/policy-grow.yaml
# Growth escapes quota, so only those with the right may write bulkhead.csi/grow.
# It is refused while growth is off too, or it would take effect unchecked when that is turned on.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bulkhead-grow
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.4.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A status update can change annotations, and those of a binding are copied to its pod.
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status, pods/binding, bindings], operations: [CREATE, UPDATE], scope: "*"}
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets], operations: [CREATE, UPDATE], scope: "*"}
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE, UPDATE], scope: "*"}
  matchConditions:
    - name: has-a-new-or-changed-annotation
      expression: |-
        [
          string((request.kind.group == '' ? dyn(object) :
            request.kind.kind == 'CronJob' ? dyn(object).spec.jobTemplate.spec.template : dyn(object).spec.template)
          .?metadata.?annotations[?'bulkhead.csi/grow'].orValue(''))
        ].all(text, text != '' && (oldObject == null || text !=
          string((request.kind.group == '' ? dyn(oldObject) :
            request.kind.kind == 'CronJob' ? dyn(oldObject).spec.jobTemplate.spec.template : dyn(oldObject).spec.template)
          .?metadata.?annotations[?'bulkhead.csi/grow'].orValue(''))))
  validations:
    - expression: "false"
      reason: Forbidden
      message: growth is off on this cluster; remove bulkhead.csi/grow, or have the chart value growth.enabled turned on
---
# Source: bulkhead/templates/policy-max-size.yaml
# Refuses a volume above the annotation bulkhead.csi/max-size of its namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bulkhead-max-size
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.4.0"
spec:
  # The driver knows nothing of this limit. Where there is none, no volume is read, so nothing can fail.
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: "*"}
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets], operations: [CREATE, UPDATE], scope: "*"}
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE, UPDATE], scope: "*"}
  matchConditions:
    - name: has-new-or-changed-volumes-or-too-many-to-tell
      expression: |-
        request.kind.kind == 'Pod' && size(dyn(object).spec.?volumes.orValue([])) > 1000 ||
        [
          [(request.kind.kind == 'Pod' ? dyn(object) :
            request.kind.kind == 'CronJob' ? dyn(object).spec.jobTemplate.spec.template : dyn(object).spec.template).spec.?volumes.orValue([])]
          .map(volumes, size(volumes) > 1000 ? [] : volumes)[0].filter(v, has(v.csi) && v.csi.driver == 'bulkhead.csi' && v.name != 'bulkhead-csi-gate')
        ].all(own, size(own) > 0 && (oldObject == null || own !=
          [(request.kind.kind == 'Pod' ? dyn(oldObject) :
            request.kind.kind == 'CronJob' ? dyn(oldObject).spec.jobTemplate.spec.template : dyn(oldObject).spec.template).spec.?volumes.orValue([])]
          .map(volumes, size(volumes) > 1000 ? [] : volumes)[0].filter(v, has(v.csi) && v.csi.driver == 'bulkhead.csi' && v.name != 'bulkhead-csi-gate')))
  variables:
    - name: maxSizeText
      expression: namespaceObject.metadata.?annotations[?'bulkhead.csi/max-size'].orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?')
    - name: maxSize
      expression: |-
        !(variables.maxSizeText.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') && (!variables.maxSizeText.matches('[mun]$') || quantity(variables.maxSizeText).isGreaterThan(quantity('4095')))) ? -1 :
        [quantity(variables.maxSizeText)].map(q, q.isGreaterThan(quantity('9007199254740992')) ? 9007199254740992 :
          [int(q.asApproximateFloat() / 4096.0 + 0.5) * 4096].map(near,
            q.isGreaterThan(quantity(string(near))) ? near + 4096 : near)[0])[0]
    - name: aboveMaxSize
      expression: |-
        " is above the namespace's bulkhead.csi/max-size; ask for at most " + variables.maxSizeText
    - name: typed
      expression: |-
        [(request.kind.kind == 'Pod' ? dyn(object) :
          request.kind.kind == 'CronJob' ? dyn(object).spec.jobTemplate.spec.template : dyn(object).spec.template).spec.?volumes.orValue([])]
        .map(volumes, size(volumes) > 1000 ? [] : volumes)[0].filter(v, has(v.csi) && v.csi.driver == 'bulkhead.csi' && v.name != 'bulkhead-csi-gate').map(v, {
          'name': dyn(v.name),
          'attributes': dyn(v.csi.?volumeAttributes.orValue({})),
          'typed': dyn({
            'fsType': v.csi.?fsType.orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?'),
            'bytes': v.csi.?volumeAttributes[?'csi.storage.k8s.io/size'].orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?'),
            'size': v.csi.?volumeAttributes.?size.orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?'),
            'medium': v.csi.?volumeAttributes.?medium.orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?')
          })
        })
    - name: volumes
      expression: |-
        variables.typed.map(v,
          [v.typed.fsType != '' ? string(v.typed.fsType) : v.typed.medium.lowerAscii() == 'memory' ? 'tmpfs' : 'ext4'].map(fs,
          [v.typed.bytes != '' ? string(v.typed.bytes) : v.typed.size != '' || fs == 'tmpfs' ? string(v.typed.size) : ""].map(text, {
            'name': v.name,
            'attributes': v.attributes,
            'typed': v.typed,
            'fs': dyn(fs),
            'sizeText': dyn(text),
            'size': dyn(
              !(v.typed.bytes != '' ? text.matches('^[0-9]{1,32}$') :
                (text.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') && (!text.matches('[mun]$') || quantity(text).isGreaterThan(quantity('4095'))))) ? -1 :
              [quantity(text)].map(q, q.isGreaterThan(quantity('9007199254740992')) ? 9007199254740992 :
                [int(q.asApproximateFloat() / 4096.0 + 0.5) * 4096].map(near,
                  q.isGreaterThan(quantity(string(near))) ? near + 4096 : near)[0])[0])
          })[0])[0])
  validations:
    - expression: |-
        variables.maxSize < 0 || request.kind.kind != 'Pod' || size(dyn(object).spec.volumes) <= 1000 ||
        !dyn(object).spec.volumes.exists(v, has(v.csi) && v.csi.driver == 'bulkhead.csi' && v.name != 'bulkhead-csi-gate')
      message: the pod has too many volumes to hold against its namespace's bulkhead.csi/max-size; give it at most 1000
    - expression: variables.maxSize < 0 || variables.volumes.all(v, v.size <= variables.maxSize)
      messageExpression: |-
        [variables.volumes.filter(v, v.size > variables.maxSize)[0]].map(v, 'volume "' + v.name + '": ' +
          (v.typed.bytes != '' ? 'csi.storage.k8s.io/size: ' : v.typed.size != '' ? 'size: ' : 'the default size ') +
          strings.quote(size(v.sizeText) > 40 ? v.sizeText.substring(0, 37) + '...' : v.sizeText) + variables.aboveMaxSize)[0]
---
# Source: bulkhead/templates/policy-namespace.yaml
# Warns whoever gives a namespace a label or an annotation that will not do what they meant.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bulkhead-namespace
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.4.0"
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [CREATE, UPDATE], scope: "*"}
  variables:
    - name: adopt
      expression: object.metadata.?labels[?'bulkhead.csi/adopt'].orValue('none')
    - name: defaultSize
      expression: object.metadata.?annotations[?'bulkhead.csi/default-size'].orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?')
    - name: maxSize
      expression: object.metadata.?annotations[?'bulkhead.csi/max-size'].orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?')
    - name: headroom
      expression: object.metadata.?annotations[?'bulkhead.csi/headroom'].orValue('').find(r'(?s)[^ \t-\r](.*[^ \t-\r])?')
  validations:
    - expression: variables.adopt == 'none' || variables.adopt in ["all", "sized", "whole-pod"]
      messageExpression: |-
        'bulkhead.csi/adopt: "' + variables.adopt + '" adopts nothing; write all, sized or whole-pod'
    - expression: "!object.metadata.?annotations[?'bulkhead.csi/adopt'].hasValue()"
      message: bulkhead.csi/adopt does nothing as an annotation; make it a label
    - expression: |-
        !(variables.adopt in ["all", "sized", "whole-pod"])
      message: the chart adopts nothing, since adopt.enabled is off or the cluster lacks MutatingAdmissionPolicy; turn that on, or install the Kyverno policy
    - expression: variables.adopt != 'whole-pod'
      message: whole-pod bounds only emptyDirs, since the chart's layers.enabled is off; turn that on, or write all
    - expression: "!object.metadata.?labels[?'bulkhead.csi/headroom'].hasValue()"
      message: bulkhead.csi/headroom does nothing as a label; make it an annotation
    - expression: |-
        variables.headroom.matches(r'^([0-9]{1,6}(\.[0-9]{1,6})? ?%)?$') ||
        (variables.headroom.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') && (!variables.headroom.matches('[mun]$') || quantity(variables.headroom).isGreaterThan(quantity('4095')))) &&
        (quantity(variables.headroom) == quantity('0') || quantity(variables.headroom).isGreaterThan(quantity('4095')))
      message: bulkhead.csi/headroom is ignored; write a share such as 50%, a quantity such as 1Gi, or 0
    - expression: "!object.metadata.?labels[?'bulkhead.csi/default-size'].hasValue()"
      message: bulkhead.csi/default-size does nothing as a label; make it an annotation
    - expression: |-
        variables.defaultSize == '' || (variables.defaultSize.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') && (!variables.defaultSize.matches('[mun]$') || quantity(variables.defaultSize).isGreaterThan(quantity('4095'))))
      messageExpression: |-
        'bulkhead.csi/default-size is ignored: ' + strings.quote(size(variables.defaultSize) > 40 ? variables.defaultSize.substring(0, 37) + '...' : variables.defaultSize) +
        ' is not a Kubernetes quantity of bytes; write ' + [
          ((variables.defaultSize.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') && (!variables.defaultSize.matches('[mun]$') || quantity(variables.defaultSize).isGreaterThan(quantity('4095')))) ? [string(variables.defaultSize)] :
            [variables.defaultSize.matches(r"^[0-9]{1,3}([,_ '][0-9]{3})+($|[^0-9])") ?
              variables.defaultSize.findAll("[^,_ ']+").join() : variables.defaultSize.replace(',', '.')]
            .filter(s, s.matches(r'^[0-9]{1,32}(\.[0-9]{1,32})? *([kmgtpeKMGTPE][iI]?)?([bB]|[bB]ytes?)?$'))
            .map(s, [s.find('^[0-9.]+')].map(number, [s.upperAscii().replace('BYTE', 'B').find('[KMGTPE]')].map(prefix,
              prefix == '' ? [number] :
              s.matches('[iI]') || !s.matches('[bB]') ? [number + prefix + 'i'] :
              [number + prefix.replace('K', 'k'), number + prefix + 'i'])[0])[0])[?0].orValue([]))
        ].map(meant, size(meant) > 0 ? meant.join(' or ') : 'one such as 64Mi, 1.5Gi or 500M')[0]
    - expression: |-
        !(variables.defaultSize.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') && (!variables.defaultSize.matches('[mun]$') || quantity(variables.defaultSize).isGreaterThan(quantity('4095')))) ||
        !quantity(variables.defaultSize).isLessThan(quantity('1Mi'))
      message: bulkhead.csi/default-size is below 1Mi, the smallest Disk volume; write a quantity with its unit, such as 10Gi
    - expression: "!object.metadata.?labels[?'bulkhead.csi/max-size'].hasValue()"
      message: bulkhead.csi/max-size does nothing as a label; make it an annotation
    - expression: |-
        variables.maxSize == '' || (variables.maxSize.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') && (!variables.maxSize.matches('[mun]$') || quantity(variables.maxSize).isGreaterThan(quantity('4095'))))
      messageExpression: |-
        'bulkhead.csi/max-size is ignored: ' + strings.quote(size(variables.maxSize) > 40 ? variables.maxSize.substring(0, 37) + '...' : variables.maxSize) +
        ' is not a Kubernetes quantity of bytes; write ' + [
          ((variables.maxSize.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') && (!variables.maxSize.matches('[mun]$') || quantity(variables.maxSize).isGreaterThan(quantity('4095')))) ? [string(variables.maxSize)] :
            [variables.maxSize.matches(r"^[0-9]{1,3}([,_ '][0-9]{3})+($|[^0-9])") ?
              variables.maxSize.findAll("[^,_ ']+").join() : variables.maxSize.replace(',', '.')]
            .filter(s, s.matches(r'^[0-9]{1,32}(\.[0-9]{1,32})? *([kmgtpeKMGTPE][iI]?)?([bB]|[bB]ytes?)?$'))
            .map(s, [s.find('^[0-9.]+')].map(number, [s.upperAscii().replace('BYTE', 'B').find('[KMGTPE]')].map(prefix,
              prefix == '' ? [number] :
              s.matches('[iI]') || !s.matches('[bB]') ? [number + prefix + 'i'] :
              [number + prefix.replace('K', 'k'), number + prefix + 'i'])[0])[0])[?0].orValue([]))
        ].map(meant, size(meant) > 0 ? meant.join(' or ') : 'one such as 64Mi, 1.5Gi or 500M')[0]
    - expression: |-
        !(variables.maxSize.matches(r'^\+?([0-9]{1,32}(\.[0-9]{0,32})?|\.[0-9]{1,32})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[kMGTPEmun])?$') && (!variables.maxSize.matches('[mun]$') || quantity(variables.maxSize).isGreaterThan(quantity('4095')))) ||
        !quantity(variables.maxSize).isLessThan(quantity('1Mi'))
      message: bulkhead.csi/max-size is below 1Mi, the smallest Disk volume; write a quantity with its unit, such as 10Gi
---
# Source: bulkhead/templates/policy-own-pods.yaml
# RBAC can only grant the deletion of every pod. This narrows it to the pods on the driver pod's own node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bulkhead-own-pods
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.4.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE], scope: "*"}
  matchConditions:
    - name: is-driver
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:bulkhead'
  validations:
    - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [oldObject.spec.?nodeName.orValue('')]
      reason: Forbidden
      message: a driver pod may change only the node that its token is bound to
---
# Source: bulkhead/templates/policy-attributes.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bulkhead-attributes
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.4.0"
spec:
  policyName: bulkhead-attributes
  validationActions: [Deny]
---
# Source: bulkhead/templates/policy-evict-at.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bulkhead-evict-at
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.4.0"
spec:
  policyName: bulkhead-evict-at
  validationActions: [Warn]
---
# Source: bulkhead/templates/policy-gate.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bulkhead-gate
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.4.0"
spec:
  policyName: bulkhead-gate
  validationActions: [Deny]
---
# Source: bulkhead/templates/policy-grow.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bulkhead-grow
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.4.0"
spec:
  policyName: bulkhead-grow
  validationActions: [Deny]
---
# Source: bulkhead/templates/policy-max-size.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bulkhead-max-size
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.4.0"
spec:
  policyName: bulkhead-max-size
  validationActions: [Deny]
---
# Source: bulkhead/templates/policy-namespace.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bulkhead-namespace
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.4.0"
spec:
  policyName: bulkhead-namespace
  validationActions: [Warn]
---
# Source: bulkhead/templates/policy-own-pods.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bulkhead-own-pods
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.4.0"
spec:
  policyName: bulkhead-own-pods
  validationActions: [Deny]
