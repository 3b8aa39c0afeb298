# Lets KServe's InferenceServices run on Armature. The storage URI points at a model folder.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: armature
spec:
  annotations:
    prometheus.kserve.io/path: /metrics
    prometheus.kserve.io/port: "8002"
  protocolVersions: [v2, grpc-v2]
  supportedModelFormats:
    - {name: onnx, version: "1"}
    - {name: tflite, version: "1"}
  containers:
    - name: kserve-container
      image: armature:0.1.0
      args:
        - --model-repository=/mnt/models
        - --model-control-mode=none
        - --strict-readiness
        - --http-port=8080
        - --grpc-port=9000
      # KServe's default only checks that the port is open, which it is before any model has loaded.
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 2
      resources:
        requests: {cpu: "1", memory: 512Mi}
        limits: {cpu: "2", memory: 512Mi}
      securityContext:
        runAsNonRoot: true
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
