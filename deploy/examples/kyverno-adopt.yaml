# Adoption with Kyverno 1.17 or later: see docs/namespaces.md.
# Rendered from deploy/chart by deploy/render-kyverno. Do not edit.
---
# Gives a gate to each new pod with disk emptyDirs, in namespaces with the label bulkhead.csi/adopt, and to every new
# pod where that is whole-pod. The driver decides the ceilings, from the pod as it is stored.
#
# Policies run a second time if a webhook or another policy changes the pod. So each run takes out any gate, and decides
# afresh. A policy that a matchCondition skipped is not run again, so all that concerns the pod is in the variables.
apiVersion: policies.kyverno.io/v1
kind: MutatingPolicy
metadata:
  name: bulkhead-adopt
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/version: "0.4.0"
spec:
  autogen: {podControllers: {controllers: []}}
  evaluation: {background: {enabled: false}}
  # A pod that this fails on runs as it was written.
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: bulkhead.csi/adopt, operator: In, values: ["all", "sized", "whole-pod"] }
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: "*"}
  variables:
    - name: podNamespace
      expression: dyn(resource.Get("v1", "namespaces", "", object.metadata.namespace))
    - name: settings
      expression: |-
        {
          ?'adopt': variables.podNamespace.metadata.?labels[?'bulkhead.csi/adopt'],
          ?'default-size': variables.podNamespace.metadata.?annotations[?'bulkhead.csi/default-size'],
          ?'max-size': variables.podNamespace.metadata.?annotations[?'bulkhead.csi/max-size'],
          ?'headroom': variables.podNamespace.metadata.?annotations[?'bulkhead.csi/headroom'],
          ?'keep-emptydir': variables.podNamespace.metadata.?annotations[?'bulkhead.csi/keep-emptydir']
        }
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: volumes
      expression: object.spec.?volumes.orValue([]).filter(v, v.name != 'bulkhead-csi-gate')
    - name: kept
      expression: |-
        ["gke-gcsfuse-tmp"] +
        variables.annotations[?'bulkhead.csi/keep-emptydir'].orValue('').lowerAscii().findAll('[a-z0-9-]+') +
        variables.settings[?'keep-emptydir'].orValue('').lowerAscii().findAll('[a-z0-9-]+')
    - name: hasSpaceToBound
      expression: |-
        size(variables.volumes) < 1000 && (variables.settings.adopt == 'whole-pod' || variables.volumes.exists(v,
          has(v.emptyDir) && v.emptyDir.?medium.orValue('') == '' && !(v.name in variables.kept) &&
          (variables.settings.adopt == 'all' || string(v.emptyDir.?sizeLimit.orValue('0')) != '0')))
    # The pod's node must meet every requirement in one of these lists.
    - name: nodeTerms
      expression: |-
        object.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms.orValue([{}])
          .map(term, term.?matchExpressions.orValue([]) + term.?matchFields.orValue([]) +
            object.spec.?nodeSelector.orValue({})
              .transformList(key, value, {'key': dyn(key), 'operator': dyn('In'), 'values': dyn([value])}))
    # These must start while the driver is down. A mirror pod may not be changed at all.
    - name: servesTheNode
      expression: |-
        'kubernetes.io/config.mirror' in variables.annotations ||
        object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet') ||
        object.spec.?priorityClassName.orValue('') in ['system-node-critical', 'system-cluster-critical']
    # Windows, Fargate and virtual kubelets.
    - name: hasNoDriver
      expression: |-
        object.spec.?os.?name.orValue('') == 'windows' || 'eks.amazonaws.com/fargate-profile' in variables.labels ||
        object.spec.?tolerations.orValue([]).exists(t, t.?key.orValue('') == 'virtual-kubelet.io/provider') ||
        variables.nodeTerms.exists(term, term.exists(need,
          need.key == 'node.kubernetes.io/windows-build' && need.operator in ['In', 'Exists'] ||
          need.key in ['kubernetes.io/os', 'beta.kubernetes.io/os'] &&
            (need.operator == 'In' && 'windows' in need.values || need.operator == 'NotIn' && 'linux' in need.values)))
    # Their agents reach into emptyDirs from the node, or replace them.
    - name: isSandboxed
      expression: |-
        'kubevirt.io' in variables.labels ||
        !(object.spec.?runtimeClassName.orValue('') in ["","runc","crun","nvidia"])
    # Terraform replaces a pod for any volume that it did not write. An emptyDir can have only one release's mount.
    - name: belongsToAnother
      expression: |-
        dyn(object.metadata).?managedFields.orValue([]).exists(entry, entry.?manager.orValue('') in ['HashiCorp', 'Terraform']) ||
        variables.volumes.exists(v, v.name.endsWith('-gate') && v.?csi.?volumeAttributes.?adopt.hasValue())
    - name: wantsGate
      expression: |-
        variables.hasSpaceToBound && variables.labels[?'bulkhead.csi/adopt'].orValue('') != 'none' &&
        !(variables.servesTheNode || variables.hasNoDriver || variables.isSandboxed || variables.belongsToAnother)
    - name: mounts
      expression: object.spec.containers[0].?volumeMounts.orValue([]).filter(m, m.name != 'bulkhead-csi-gate')
    # Kubelet sets up no volume that nothing mounts. Below /dev the mount leaves nothing in the container's layer.
    - name: gatePath
      expression: "(variables.mounts.exists(m, m.?mountPath.orValue('').matches('^/*dev/*$')) ? '' : '/dev') + '/.bulkhead-csi-gate'"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          (!variables.wantsGate && size(variables.volumes) == size(object.spec.?volumes.orValue([])) ? [] :
            object.spec.?containers.orValue([]).transformList(index, c, c.?volumeMounts.orValue([]).exists(m, m.name == 'bulkhead-csi-gate'),
              JSONPatch{op: 'add', path: '/spec/containers/' + string(index) + '/volumeMounts', value: c.volumeMounts.filter(m, m.name != 'bulkhead-csi-gate')}) +
            object.spec.?initContainers.orValue([]).transformList(index, c, c.?volumeMounts.orValue([]).exists(m, m.name == 'bulkhead-csi-gate'),
              JSONPatch{op: 'add', path: '/spec/initContainers/' + string(index) + '/volumeMounts', value: c.volumeMounts.filter(m, m.name != 'bulkhead-csi-gate')}) +
            [
              JSONPatch{op: 'add', path: '/spec/volumes', value: object.spec.?volumes.orValue([]).filter(v, v.name != 'bulkhead-csi-gate')},
              JSONPatch{op: 'add', path: '/metadata/labels',
                value: object.metadata.?labels.orValue({}).transformMap(key, value, key != 'bulkhead.csi/adopted', value)}
            ]) +
          (!variables.wantsGate ? [] : [
            JSONPatch{op: 'add', path: '/metadata/labels/bulkhead.csi~1adopted', value: 'true'},
            JSONPatch{op: 'add', path: '/spec/volumes/-', value: {'name': dyn('bulkhead-csi-gate'),
              'csi': dyn({'driver': dyn('bulkhead.csi'), 'readOnly': dyn(true), 'volumeAttributes': dyn(variables.settings)})}},
            JSONPatch{op: 'add', path: '/spec/containers/0/volumeMounts', value: variables.mounts +
              [dyn({'name': dyn('bulkhead-csi-gate'), 'readOnly': dyn(true), 'mountPath': dyn(variables.gatePath)})]}
          ])
