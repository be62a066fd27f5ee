# Written by `make chart` from src/pumice/install. Change that, not this.
{{- $stored := lookup "v1" "ConfigMap" .Release.Namespace "pumice" }}
{{- $release := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $stored }}
{{- if or .Values.config (not $stored) (eq $release .Release.Name) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: pumice
  namespace: '{{ .Release.Namespace }}'
  labels:
    app.kubernetes.io/name: pumice
  annotations:
    helm.sh/resource-policy: keep
data: {{ toJson (.Values.config | default $stored.data | default dict) }}
{{- end }}
