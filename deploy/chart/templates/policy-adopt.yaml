{{- if include "bulkhead.adopts" . }}
{{- $adopt := include "bulkhead.adopt.values" . | fromJson }}
{{- $driver := .Values.driverName }}
{{- $gate := include "bulkhead.gate.name" . }}
{{- $someNodesOnly := include "bulkhead.adopt.someNodesOnly" . }}
# Gives a gate to each new pod with disk emptyDirs, in namespaces with the label {{ $driver }}/adopt, and to every new
# pod where that is whole-pod. The driver decides the ceilings, from the pod as it is stored.
#
# Policies run a second time if a webhook or another policy changes the pod. So each run takes out any gate, and decides
# afresh. A policy that a matchCondition skipped is not run again, so all that concerns the pod is in the variables.
apiVersion: {{ include "bulkhead.policy.mutatingApiVersion" . }}
kind: MutatingAdmissionPolicy
{{ include "bulkhead.policy.metadata" (list . "adopt") }}
spec:
  # A pod that this fails on runs as it was written.
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: {{ $driver }}/adopt, operator: In, values: {{ include "bulkhead.table.adoptModes" . }} }
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: "*"}
  variables:
    - name: podNamespace
      expression: dyn(namespaceObject)
    - name: settings
      expression: |-
        {{- include "bulkhead.gate.attributes" . | nindent 8 }}
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: volumes
      expression: object.spec.?volumes.orValue([]).filter(v, v.name != '{{ $gate }}')
    - name: kept
      expression: |-
        {{ toJson $adopt.keepVolumes }} +
        variables.annotations[?'{{ $driver }}/keep-emptydir'].orValue('').lowerAscii().findAll('[a-z0-9-]+') +
        variables.settings[?'keep-emptydir'].orValue('').lowerAscii().findAll('[a-z0-9-]+')
    - name: hasSpaceToBound
      expression: |-
        size(variables.volumes) < {{ include "bulkhead.cel.mostVolumes" . }} && (variables.settings.adopt == 'whole-pod' || variables.volumes.exists(v,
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
        !(object.spec.?runtimeClassName.orValue('') in {{ prepend $adopt.runtimeClasses "" | toJson }})
    # Terraform replaces a pod for any volume that it did not write. An emptyDir can have only one release's mount.
    - name: belongsToAnother
      expression: |-
        dyn(object.metadata).?managedFields.orValue([]).exists(entry, entry.?manager.orValue('') in ['HashiCorp', 'Terraform']) ||
        variables.volumes.exists(v, v.name.endsWith('-gate') && v.?csi.?volumeAttributes.?adopt.hasValue())
    - name: wantsGate
      expression: |-
        variables.hasSpaceToBound && variables.labels[?'{{ $driver }}/adopt'].orValue('') != 'none' &&
        !(variables.servesTheNode || variables.hasNoDriver || variables.isSandboxed || variables.belongsToAnother)
    {{- if $someNodesOnly }}
    {{- include "bulkhead.adopt.nodeVariables" . | nindent 4 }}
    {{- end }}
    - name: mounts
      expression: object.spec.containers[0].?volumeMounts.orValue([]).filter(m, m.name != '{{ $gate }}')
    # Kubelet sets up no volume that nothing mounts. Below /dev the mount leaves nothing in the container's layer.
    - name: gatePath
      expression: "(variables.mounts.exists(m, m.?mountPath.orValue('').matches('^/*dev/*$')) ? '' : '/dev') + '/.{{ $gate }}'"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          (!variables.wantsGate && size(variables.volumes) == size(object.spec.?volumes.orValue([])) ? [] :
            {{- include "bulkhead.gate.removal" . | nindent 12 }}) +
          {{- if $someNodesOnly }}
          ('{{ $driver }}/not-adopted' in variables.annotations ? [JSONPatch{op: 'remove', path: '/metadata/annotations/{{ $driver }}~1not-adopted'}] : []) +
          {{- end }}
          (!variables.wantsGate ? [] :
          {{- if $someNodesOnly }} !variables.staysWithDriver ? (!variables.hasRoomForAnnotation ? [] : [
            JSONPatch{op: 'add', path: '/metadata/annotations', value: variables.annotations},
            JSONPatch{op: 'add', path: '/metadata/annotations/{{ $driver }}~1not-adopted', value: 'it may run on a node without the driver'}
          ]) :
          {{- end }} [
            JSONPatch{op: 'add', path: '/metadata/labels/{{ $driver }}~1adopted', value: 'true'},
            JSONPatch{op: 'add', path: '/spec/volumes/-', value: {'name': dyn('{{ $gate }}'),
              'csi': dyn({'driver': dyn('{{ $driver }}'), 'readOnly': dyn(true), 'volumeAttributes': dyn(variables.settings)})}},
            JSONPatch{op: 'add', path: '/spec/containers/0/volumeMounts', value: variables.mounts +
              [dyn({'name': dyn('{{ $gate }}'), 'readOnly': dyn(true), 'mountPath': dyn(variables.gatePath)})]}
          ])
---
{{ include "bulkhead.policy.mutatingBinding" (list . "adopt") }}
{{- end }}
