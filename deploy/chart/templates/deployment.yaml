# Written by `make chart` from src/pumice/install. Change that, not this.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pumice
  namespace: '{{ .Release.Namespace }}'
  labels:
    app.kubernetes.io/name: pumice
spec:
  replicas: {{ toJson .Values.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: pumice
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pumice
      annotations:
        prometheus.io/scrape: 'true'
        prometheus.io/port: '8080'
    spec:
      serviceAccountName: pumice
      priorityClassName: pumice
      securityContext: {{ toJson .Values.securityContext }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: pumice
      containers:
      - name: pumice
        image: {{ toJson .Values.image }}
        args:
        - run
        - --leader-elect
        - --listen=:8080
        - --config-map={{ .Release.Namespace }}/pumice
        - --log-format=json
        {{- if not .Values.controllers }}
        - --no-controllers
        {{- end }}
        {{- range .Values.extraArgs }}
        - {{ toJson . }}
        {{- end }}
        ports:
        - name: http
          containerPort: 8080
        livenessProbe:
          httpGet:
            path: /healthz
            port: http
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet:
            path: /readyz
            port: http
          timeoutSeconds: 5
        resources: {{ toJson .Values.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
