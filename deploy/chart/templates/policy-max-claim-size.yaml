{{- /* The claims of some classes that an object is, or has templates for. Takes (list OBJECT CLASSES). */}}
{{- define "bulkhead.cel.claimsIn" -}}
(request.kind.kind == 'PersistentVolumeClaim' ? [dyn({{ first . }})] :
  dyn({{ first . }}).spec.?volumeClaimTemplates.orValue([]) +
  {{- include "bulkhead.cel.readableVolumes" (include "bulkhead.cel.podSpec" (first .)) | nindent 2 }}
  .filter(v, has(v.ephemeral)).map(v, v.ephemeral.volumeClaimTemplate))
.filter(claim, claim.?metadata.?annotations[?'volume.beta.kubernetes.io/storage-class']
  .or(claim.?spec.?storageClassName).orValue('') in {{ last . | toJson }})
{{- end }}

{{- if and .Values.claims.enabled (include "bulkhead.policy.readsNamespaces" .) }}
{{- $classes := list }}
{{- range $name, $class := .Values.claims.storageClasses }}
{{- if kindIs "map" $class }}{{ $classes = append $classes (printf "%s-%s" (include "bulkhead.fullname" $) $name) }}{{ end }}
{{- end }}
{{- $new := include "bulkhead.cel.claimsIn" (list "object" $classes) }}
{{- $old := include "bulkhead.cel.claimsIn" (list "oldObject" $classes) }}
# Refuses a claim of the chart's classes, or a template for one, above its namespace's {{ .Values.driverName }}/max-size.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "bulkhead.policy.metadata" (list . "max-claim-size") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      {{- include "bulkhead.policy.workloadRules" . | nindent 6 }}
      # A claim that was made with no class can be given one later.
      - {apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims], operations: [CREATE, UPDATE], scope: "*"}
  matchConditions:
    - name: has-new-or-changed-sizes
      expression: |-
        [
          {{- $new | nindent 10 }}.map(claim, claim.spec.?resources)
        ].all(own, size(own) > 0 && (oldObject == null || own !=
          {{- $old | nindent 10 }}.map(claim, claim.spec.?resources)))
  variables:
    {{- include "bulkhead.policy.maxSizeVariables" . | nindent 4 }}
    - name: tooLarge
      expression: |-
        {{- $new | nindent 8 }}
        .map(claim, string(claim.spec.?resources.?requests.?storage.orValue('0')))
        .filter(text, !{{ include "bulkhead.cel.isAnyQuantity" "text" }} ||
          quantity(text).isGreaterThan(quantity(string(variables.maxSize))))
  validations:
    - expression: variables.maxSize < 0 || size(variables.tooLarge) == 0
      messageExpression: "'a claim for ' + variables.tooLarge[0] + variables.aboveMaxSize"
---
{{ include "bulkhead.policy.binding" (list . "Deny" "max-claim-size") }}
{{- end }}
