{{- if not (has .Values.kind (list "Deployment" "DaemonSet")) }}
{{- fail (printf "kind is %q; expected Deployment or DaemonSet" .Values.kind) }}
{{- end }}
{{- if and .Values.tls.verifyClients (not .Values.tls.secretName) }}
{{- fail "tls.verifyClients needs tls.secretName" }}
{{- end }}
apiVersion: apps/v1
kind: {{ .Values.kind }}
metadata:
  name: {{ include "armature.name" . }}
  labels: {{- include "armature.labels" . | nindent 4 }}
spec:
  {{- if eq .Values.kind "Deployment" }}
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- end }}
  selector:
    matchLabels: {{- include "armature.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "armature.labels" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      # Kubernetes would set variables such as ARMATURE_GRPC_PORT=tcp://..., which the server reads as flags.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds .Values.exitTimeoutSeconds 5 }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "armature.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        # The plain image's own user. The Mesa image would start as root.
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
        supplementalGroups: {{ toJson .Values.supplementalGroups }}
      containers:
        - name: server
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ if .Values.image.mesa }}-mesa{{ end }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --drain-secs={{ .Values.drainSeconds }}
            - --exit-timeout-secs={{ .Values.exitTimeoutSeconds }}
            - --cache-dir=/cache
            {{- if .Values.strictReadiness }}
            - --strict-readiness
            {{- end }}
            {{- if .Values.tls.secretName }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- end }}
            {{- if .Values.tls.verifyClients }}
            - --tls-client-ca=/tls/ca.crt
            {{- end }}
            {{- if .Values.auth.secretName }}
            - --auth-token-file=/auth/token
            {{- end }}
            {{- range .Values.args }}
            - {{ quote . }}
            {{- end }}
          env:
            # For the OpenCL driver's own cache.
            - {name: XDG_CACHE_HOME, value: /cache}
            {{- range $name, $value := .Values.env }}
            - {name: {{ quote $name }}, value: {{ quote $value }}}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          # The metrics port answers probes without TLS or a token.
          startupProbe:
            httpGet: {path: /v2/health/live, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /v2/health/live, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: metrics}
            periodSeconds: 2
          resources: {{ toJson .Values.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            {{- if .Values.models }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- if .Values.auth.secretName }}
            - {name: auth, mountPath: /auth, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {{ toJson (merge (dict "name" "cache") (.Values.cache | default (dict "emptyDir" dict))) }}
        {{- with .Values.models }}
        - {{ toJson (merge (dict "name" "models") .) }}
        {{- end }}
        {{- with .Values.tls.secretName }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with .Values.auth.secretName }}
        - {name: auth, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
