# Written by `make chart` from src/pumice/install. Change that, not this.
apiVersion: v1
kind: ConfigMap
metadata:
  name: pumice
  namespace: '{{ .Release.Namespace }}'
  labels:
    app.kubernetes.io/name: pumice
data: {{ toJson .Values.config }}
