apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: inferenceservices.inference.llmkube.dev}
spec:
  group: inference.llmkube.dev
  scope: Namespaced
  names: {kind: InferenceService, plural: inferenceservices}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
        scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: &any {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              required: [modelRef]
              properties:
                modelRef: &text {type: string}
                replicas: {type: integer, minimum: 0, maximum: 10, default: 1}
                suspend: &flag {type: boolean}
                runtime: {type: string, default: llamacpp, enum: [llamacpp, llamacpp-router, vllm, tgi, sglang, generic]}
                image: *text
                command: &words {type: array, items: *text}
                args: *words
                extraArgs: *words
                env: &blocks {type: array, items: *any}
                contextSize: {type: integer, minimum: 128}
                parallelSlots: {type: integer, minimum: 1}
                noWarmup: *flag
                skipModelInit: *flag
                modelCache:
                  type: object
                  properties: {persistence: {type: string, enum: [Cached, Ephemeral]}, claimName: *text}
                extraVolumes: *blocks
                extraVolumeMounts: *blocks
                probeOverrides: *any
                vllmConfig: *any
                sglangConfig: *any
                tgiConfig: *any
                containerPort: {type: integer}
                resources:
                  type: object
                  properties:
                    gpu: {type: integer, minimum: 0, maximum: 8}
                    cpu: *text
                    memory: *text
                    hostMemory: *text
                    ephemeralStorage: *text
                    gpuMemory: *text
                    gpuSharing: *any
                nodeSelector: &labels {type: object, additionalProperties: *text}
                podAnnotations: *labels
                podLabels: *labels
                tolerations: *blocks
                affinity: *any
                priorityClassName: *text
                priority: {type: string, enum: [critical, high, normal, low, batch]}
                autoscaling:
                  type: object
                  required: [maxReplicas]
                  properties:
                    minReplicas: {type: integer, minimum: 1, maximum: 10, default: 1}
                    maxReplicas: {type: integer, minimum: 1, maximum: 100}
                    metrics: *blocks
                disruption:
                  type: object
                  properties:
                    protectStartup: {type: boolean, default: true}
                    protectAlways: *flag
                endpoint:
                  type: object
                  properties:
                    port: {type: integer, default: 8080}
                    path: *text
                    type: *text
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: models.inference.llmkube.dev}
spec:
  group: inference.llmkube.dev
  scope: Namespaced
  names: {kind: Model, plural: models}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: &any {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              required: [source]
              properties:
                source: &text {type: string}
                sha256: *text
                files: {type: array, items: *text}
                sourceSecretRef: *any
                format: {type: string, default: gguf, enum: [gguf, mlx, safetensors, pytorch, custom]}
                quantization: *text
                resources: {type: object, properties: {cpu: *text, memory: *text}}
                hardware:
                  type: object
                  properties:
                    accelerator: {type: string, default: cpu}
                    gpu:
                      type: object
                      properties:
                        enabled: {type: boolean}
                        count: {type: integer, minimum: 0, maximum: 8}
                        memory: *text
                        vendor: *text
                        resourceName: *text
                        layers: {type: integer}
