apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: nodepools.karpenter.sh}
spec:
  group: karpenter.sh
  scope: Cluster
  names: {kind: NodePool, plural: nodepools}
  versions:
    - name: v1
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
              required: [template]
              properties:
                weight: {type: integer, minimum: 1, maximum: 100}
                limits: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
                disruption:
                  type: object
                  default: {consolidateAfter: 0s}
                  required: [consolidateAfter]
                  properties:
                    consolidateAfter: &span {type: string, pattern: '^(Never|(\d+[hms])+)$'}
                    consolidationPolicy:
                      type: string
                      default: WhenEmptyOrUnderutilized
                      enum: [WhenEmpty, WhenEmptyOrUnderutilized, Balanced]
                    budgets: &blocks {type: array, items: *any}
                template:
                  type: object
                  required: [spec]
                  properties:
                    metadata:
                      type: object
                      properties:
                        labels: &labels {type: object, additionalProperties: &text {type: string}}
                        annotations: *labels
                    spec:
                      type: object
                      required: [requirements, nodeClassRef]
                      properties:
                        requirements: *blocks
                        taints: *blocks
                        startupTaints: *blocks
                        expireAfter: {<<: *span, default: 720h}
                        terminationGracePeriod: *span
                        nodeClassRef:
                          type: object
                          required: [group, kind, name]
                          properties: {group: *text, kind: *text, name: *text}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: nodeclaims.karpenter.sh}
spec:
  group: karpenter.sh
  scope: Cluster
  names: {kind: NodeClaim, plural: nodeclaims}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: &any {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: *any
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: ec2nodeclasses.karpenter.k8s.aws}
spec:
  group: karpenter.k8s.aws
  scope: Cluster
  names: {kind: EC2NodeClass, plural: ec2nodeclasses}
  versions:
    - name: v1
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
              required: [amiSelectorTerms, subnetSelectorTerms, securityGroupSelectorTerms]
              x-kubernetes-validations:
                - {rule: has(self.role) != has(self.instanceProfile), message: give a role or an instance profile}
                - {rule: "has(self.amiFamily) || has(self.amiSelectorTerms[0].alias)", message: give a family or an alias}
              properties:
                role: &text {type: string}
                instanceProfile: *text
                amiFamily: *text
                amiSelectorTerms:
                  type: array
                  minItems: 1
                  items: {type: object, properties: {alias: *text, id: *text, name: *text, tags: *any}}
                subnetSelectorTerms: &blocks {type: array, items: *any}
                securityGroupSelectorTerms: *blocks
                blockDeviceMappings: *blocks
                tags: *any
