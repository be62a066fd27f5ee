# As the first release shipped it, for the tests of upgrading. Do not bring it up to date.
apiVersion: v1
kind: ConfigMap
metadata:
  name: pumice
  namespace: '{{ .Release.Namespace }}'
  labels:
    app.kubernetes.io/name: pumice
data: {{ toJson .Values.config }}
