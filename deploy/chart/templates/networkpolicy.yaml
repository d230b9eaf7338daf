{{- $values := .Values.networkPolicy | default dict }}
{{- if $values.enabled }}
{{- $scrapers := $values.scrapers | default (list (dict
  "namespaceSelector" (dict "matchLabels" (dict "kubernetes.io/metadata.name" "monitoring"))
  "podSelector" (dict "matchLabels" (dict "app.kubernetes.io/name" "prometheus"))
)) }}
{{- $apiServer := $values.apiServer | default list }}
{{- if not $apiServer }}
{{- /* Where the control plane has a network of its own, its calls come out of these pods. The label varies. */}}
{{- range $label := list "k8s-app" "app" }}
{{- $apiServer = append $apiServer (dict
  "namespaceSelector" (dict "matchLabels" (dict "kubernetes.io/metadata.name" "kube-system"))
  "podSelector" (dict "matchLabels" (dict $label "konnectivity-agent"))
) }}
{{- end }}
{{- range (lookup "discovery.k8s.io/v1" "EndpointSlice" "default" "kubernetes").endpoints }}
{{- range .addresses }}
{{- $apiServer = append $apiServer (dict "ipBlock" (dict "cidr" (printf "%s/%d" . (contains ":" . | ternary 128 32)))) }}
{{- end }}
{{- end }}
{{- end }}
# The series and the report name the pods of every namespace. Kubelet's probes need no rule, since a NetworkPolicy
# never keeps a pod's own node out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "bulkhead.metadata" (list . dict) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "bulkhead.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {protocol: TCP, port: {{ .Values.metrics.port }}}
      from:
        {{- concat $scrapers $apiServer | toYaml | nindent 8 }}
{{- end }}
