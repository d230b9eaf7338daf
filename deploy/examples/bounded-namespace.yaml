# A namespace whose pods cannot fill a node's disk. It needs production-values.yaml; docs/production.md explains it.
apiVersion: v1
kind: Namespace
metadata:
  name: bounded
  labels:
    bulkhead.csi/adopt: whole-pod
    # Refuses hostPath volumes and privileged containers, which reach the node's disk directly.
    pod-security.kubernetes.io/enforce: baseline
    example.com/bounded-disk: "true"
  annotations:
    bulkhead.csi/max-size: 20Gi
---
apiVersion: v1
kind: LimitRange
metadata:
  name: scratch
  namespace: bounded
spec:
  limits:
    - type: Container
      default: {ephemeral-storage: 10Gi}
      # Without this the request would be the limit, and few pods would fit on a node.
      defaultRequest: {ephemeral-storage: 100Mi}
      max: {ephemeral-storage: 20Gi}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: scratch
  namespace: bounded
spec:
  hard:
    limits.ephemeral-storage: 500Gi
    requests.bulkhead.csi/disk: 100Gi
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bounded-disk
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {example.com/bounded-disk: "true"}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE], scope: "*"}
  variables:
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
    - name: onDisk
      expression: >-
        object.spec.?volumes.orValue([]).filter(v, has(v.emptyDir) && v.emptyDir.?medium.orValue('') == '').map(v, v.name)
        .filter(name, variables.containers.exists(c, c.?volumeMounts.orValue([]).exists(m, m.name == name)))
    # Adoption gives a pod this volume. The other name is the one in the chart's adopt.keepVolumes.
    - name: allAreAdopted
      expression: >-
        object.spec.?volumes.orValue([]).exists(v, v.name == 'bulkhead-csi-gate' && v.?csi.driver.orValue('') == 'bulkhead.csi') &&
        variables.containers.exists(c, c.?volumeMounts.orValue([]).exists(m, m.name == 'bulkhead-csi-gate')) &&
        !('gke-gcsfuse-tmp' in variables.onDisk) && !object.metadata.?annotations[?'bulkhead.csi/keep-emptydir'].hasValue()
  matchConditions:
    # The driver reads this annotation when the pod starts, so it must not be added later either.
    - name: is-new-or-changes-what-is-kept
      expression: >-
        oldObject == null || object.metadata.?annotations[?'bulkhead.csi/keep-emptydir'].orValue('') !=
        oldObject.metadata.?annotations[?'bulkhead.csi/keep-emptydir'].orValue('')
  validations:
    - expression: variables.allAreAdopted
      message: "the pod or one of its emptyDirs was not adopted: remove the opt-out, or ask `kubectl bulkhead audit` why"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bounded-disk
spec:
  policyName: bounded-disk
  validationActions: [Deny]
