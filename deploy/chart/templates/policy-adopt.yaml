{{- if include "bulkhead.adopts" . }}
{{- include "bulkhead.adopt.check" . }}
{{- $apiVersion := include "bulkhead.adopt.apiVersion" . }}
{{- $adopt := include "bulkhead.adopt.values" . | fromJson }}
{{- $driver := .Values.driverName }}
{{- $guard := printf "%s-drain-guard" (replace "." "-" $driver | trunc 51) }}
{{- $smallest := (include "bulkhead.table.smallestSize" . | fromJson).ext4 | int64 }}
{{- $someNodesOnly := include "bulkhead.adopt.someNodesOnly" . }}
# Turns the disk emptyDirs of new pods into unreserved volumes, in namespaces with the label {{ $driver }}/adopt.
#
# Policies run in no fixed order, and a second time if a webhook or another policy changes the pod. So each run starts
# from the volumes as they were written, and decides afresh. A policy that a selector or a matchCondition skipped is not
# run again, so all that concerns the pod is in the variables.
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicy
{{ include "bulkhead.policy.metadata" (list . "adopt") }}
spec:
  # A pod that this fails on runs as it was written.
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: {{ $driver }}/adopt, operator: In, values: [all, sized]}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  variables:
    # THE POD AS IT WAS WRITTEN
    - name: podNamespace
      expression: dyn(namespaceObject)
    - name: labels
      expression: object.metadata.?labels.orValue({}).transformMap(key, value, key != '{{ $driver }}/adopted', value)
    - name: annotations
      expression: |-
        object.metadata.?annotations.orValue({})
          .transformMap(key, value, !(key in ['{{ $driver }}/was-emptydir', '{{ $driver }}/not-adopted']), value)
    - name: inits
      expression: object.spec.?initContainers.orValue([])
    - name: containers
      expression: object.spec.containers + variables.inits
    # The sizeLimit of each volume that an earlier run adopted.
    - name: earlier
      expression: |-
        {{- include "bulkhead.adopt.record" (list . "object") | nindent 8 }}
    - name: guardIsMounted
      expression: variables.containers.exists(c, c.?volumeMounts.orValue([]).exists(m, m.name == '{{ $guard }}'))
    - name: present
      expression: object.spec.?volumes.orValue([])
    - name: written
      expression: |-
        variables.present.filter(v, v.name != '{{ $guard }}' || variables.guardIsMounted).map(v,
          {{ include "bulkhead.cel.isOwn" . }} && v.name in variables.earlier &&
          (variables.earlier[v.name] == 'unsized' || {{ include "bulkhead.cel.isAnyQuantity" "variables.earlier[v.name]" }}) ?
            dyn({
              'name': dyn(v.name),
              'emptyDir': dyn(variables.earlier[v.name] == 'unsized' ? {} : {'sizeLimit': variables.earlier[v.name]})
            }) : v)
    # The pod's node must meet every requirement in one of these lists.
    - name: nodeTerms
      expression: |-
        object.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms.orValue([{}])
          .map(term, term.?matchExpressions.orValue([]) + term.?matchFields.orValue([]) +
            object.spec.?nodeSelector.orValue({})
              .transformList(key, value, {'key': dyn(key), 'operator': dyn('In'), 'values': dyn([value])}))

    # PODS THAT ARE LEFT ALONE
    - name: optsOut
      expression: variables.labels[?'{{ $driver }}/adopt'].orValue('') == 'none'
    # These must start while the driver is down. A mirror pod may not be changed at all.
    - name: servesTheNode
      expression: |-
        'kubernetes.io/config.mirror' in variables.annotations ||
        object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet') ||
        object.spec.?priorityClassName.orValue('') in ['system-node-critical', 'system-cluster-critical']
    - name: isForWindows
      expression: |-
        object.spec.?os.?name.orValue('') == 'windows' ||
        variables.nodeTerms.exists(term, term.exists(need,
          need.key == 'node.kubernetes.io/windows-build' && need.operator in ['In', 'Exists'] ||
          need.key in ['kubernetes.io/os', 'beta.kubernetes.io/os'] &&
            (need.operator == 'In' && 'windows' in need.values || need.operator == 'NotIn' && 'linux' in need.values)))
    - name: isForVirtualNode
      expression: |-
        'eks.amazonaws.com/fargate-profile' in variables.labels ||
        object.spec.?tolerations.orValue([]).exists(t, t.?key.orValue('') == 'virtual-kubelet.io/provider')
    # Their agents look for emptyDirs at kubelet's own path on the node.
    - name: isSandboxed
      expression: |-
        'kubevirt.io' in variables.labels ||
        !(object.spec.?runtimeClassName.orValue('') in {{ prepend $adopt.runtimeClasses "" | toJson }})
    # With one more volume, or our annotation, these could be refused. Annotations may have 256 KiB in all.
    - name: isTooLarge
      expression: |-
        size(variables.written) >= {{ include "bulkhead.cel.mostVolumes" . }} ||
        variables.annotations.transformList(key, value, size(key) + size(bytes(value))).sum() +
          160 * (size(variables.written) + 1) > 262144
    - name: isLeftAlone
      expression: |-
        variables.optsOut || variables.servesTheNode || variables.isForWindows || variables.isForVirtualNode ||
        variables.isSandboxed || variables.isTooLarge
    {{- if $someNodesOnly }}
    {{- include "bulkhead.adopt.nodeVariables" . | nindent 4 }}
    {{- end }}

    # SIZES, IN BYTES
    - name: namespaceAnnotations
      expression: variables.podNamespace.metadata.?annotations.orValue({})
    # A malformed one is left out.
    - name: namespaceSizes
      expression: |-
        ['default-size', 'max-size']
          .transformMapEntry(index, name, {name: {{ include "bulkhead.cel.stripped" (printf "variables.namespaceAnnotations[?'%s/' + name]" $driver) }}})
          .transformMap(name, text, {{ include "bulkhead.cel.isQuantity" "text" }},
            quantity(text).asApproximateFloat())
    - name: limits
      expression: |-
        variables.containers.transformMapEntry(index, c,
          {c.name: quantity(string(c.?resources.?limits[?'ephemeral-storage'].orValue('0'))).asApproximateFloat()})
    # What each init container's limit adds to those after it.
    - name: sidecarLimits
      expression: "variables.inits.map(c, c.?restartPolicy.orValue('') == 'Always' ? variables.limits[c.name] : 0.0)"
    # As kubelet has it: the pod's own limit, or else the most that the containers running at one time may use.
    - name: podLimit
      expression: |-
        object.spec.?resources.?limits[?'ephemeral-storage'].hasValue() ?
        quantity(string(object.spec.resources.limits['ephemeral-storage'])).asApproximateFloat() :
        ([(object.spec.containers.map(c, variables.limits[c.name]) + variables.sidecarLimits).sum()] +
          variables.inits.transformList(index, c,
            ([variables.limits[c.name]] + variables.sidecarLimits.transformList(before, limit, before < index, limit)).sum())
        ).max()
    - name: fallbackSize
      expression: |-
        [variables.podLimit, variables.namespaceSizes[?'default-size'].orValue(0.0), quantity('{{ $adopt.defaultSize }}').asApproximateFloat()]
          .filter(size, size > 0.0)[0]
    - name: largestSize
      expression: |-
        [{{ include "bulkhead.adopt.largestSize" . }}.0, ?variables.namespaceSizes[?'max-size']].min()

    # VOLUMES THAT ARE ADOPTED
    - name: keptNames
      expression: |-
        {{ toJson $adopt.keepVolumes }} +
        variables.annotations[?'{{ $driver }}/keep-emptydir'].orValue('').lowerAscii().findAll('[a-z0-9-]+') +
        variables.namespaceAnnotations[?'{{ $driver }}/keep-emptydir'].orValue('').lowerAscii().findAll('[a-z0-9-]+')
    - name: propagated
      expression: |-
        variables.containers.map(c, c.?volumeMounts.orValue([]).filter(m, m.?mountPropagation.orValue('None') != 'None'))
          .filter(mounts, size(mounts) > 0).map(mounts, mounts.map(m, m.name))
    # Another release may have added a guard too. A second source or a negative limit is the API server's to refuse.
    - name: diskEmptyDirs
      expression: |-
        variables.written.filter(v,
          has(v.emptyDir) && size(v) == 2 && v.emptyDir.?medium.orValue('') == '' &&
          {{ include "bulkhead.cel.isAnyQuantity" "string(v.emptyDir.?sizeLimit.orValue('0'))" }} &&
          !v.name.endsWith('-drain-guard'))
    # A sizeLimit of 0 is none.
    - name: sizeLimits
      expression: |-
        variables.diskEmptyDirs.transformMapEntry(index, v,
          {v.name: quantity(string(v.emptyDir.?sizeLimit.orValue('0'))).asApproximateFloat()})
    - name: wanted
      expression: |-
        variables.isLeftAlone || variables.largestSize < {{ $smallest }}.0 ? [] :
        variables.diskEmptyDirs.filter(v,
          (variables.podNamespace.metadata.labels['{{ $driver }}/adopt'] == 'all' || variables.sizeLimits[v.name] > 0.0) &&
          !(v.name in variables.keptNames) && !variables.propagated.exists(names, v.name in names))
    - name: adopted
      expression: "{{ if $someNodesOnly }}!variables.staysWithDriver ? [] : {{ end }}variables.wanted"

    # THE POD AS IT WILL BE
    - name: sizes
      expression: |-
        variables.adopted.transformMapEntry(index, v, {v.name: variables.sizeLimits[v.name]})
          .transformMap(name, limit, limit > 0.0 ? limit : variables.fallbackSize)
          .transformMap(name, size, int([[size, {{ $smallest }}.0].max(), variables.largestSize].min() + 0.5))
          .transformMap(name, n, n % 1073741824 == 0 ? string(n / 1073741824) + 'Gi' :
            {{ include "bulkhead.cel.asQuantity" "n" }})
    - name: volumes
      expression: |-
        variables.written.map(v, !(v.name in variables.sizes) ? v : dyn({
          'name': dyn(v.name),
          'csi': dyn({
            'driver': dyn('{{ $driver }}'),
            'volumeAttributes': dyn({
              {{- range $key, $value := include "bulkhead.adopt.attributes" . | fromJson }}
              '{{ $key }}': '{{ $value }}',
              {{- end }}
              'size': string(variables.sizes[v.name])
            })
          })
        }))
    - name: safeToEvict
      expression: variables.annotations[?'cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes'].orValue('').split(',')
    # An emptyDir that nothing mounts, so that `kubectl drain` still holds back. So does the autoscaler, unless it is of
    # Memory. The limit is for clusters whose rules demand one.
    - name: guards
      expression: |-
        size(variables.adopted) == 0 || variables.guardIsMounted ? [] : [dyn({
          'name': dyn('{{ $guard }}'),
          'emptyDir': dyn(variables.adopted.all(v, v.name in variables.safeToEvict) ?
            {'sizeLimit': '1Mi', 'medium': 'Memory'} : {'sizeLimit': '1Mi'})
        })]
    - name: record
      expression: variables.adopted.map(v, v.name + '=' + string(v.emptyDir.?sizeLimit.orValue('unsized'))).join(',')
    # The cheap questions come first, since most pods need no more.
    - name: changes
      expression: |-
        size(variables.present) <= {{ include "bulkhead.cel.mostVolumes" . }} && (
          size(variables.annotations) < size(object.metadata.?annotations.orValue({})) ||
          variables.present.exists(v, has(v.emptyDir)) && size(variables.wanted) > 0)
  mutations:
    # An apply configuration cannot remove `emptyDir` from a volume.
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          !variables.changes ? [] : [
            JSONPatch{op: 'add', path: '/spec/volumes', value: variables.volumes + variables.guards},
            JSONPatch{op: 'add', path: '/metadata/labels', value: variables.labels},
            JSONPatch{op: 'add', path: '/metadata/annotations', value: variables.annotations}
          ] + (size(variables.adopted) > 0 ? [
            JSONPatch{op: 'add', path: '/metadata/labels/{{ $driver }}~1adopted', value: 'true'},
            JSONPatch{op: 'add', path: '/metadata/annotations/{{ $driver }}~1was-emptydir', value: variables.record}
          {{- if $someNodesOnly }}
          ] : size(variables.wanted) > 0 ? [
            JSONPatch{op: 'add', path: '/metadata/annotations/{{ $driver }}~1not-adopted', value: 'it may run on a node without the driver'}
          {{- end }}
          ] : [])
---
{{ include "bulkhead.policy.mutatingBinding" (list . "adopt") }}
{{- end }}
