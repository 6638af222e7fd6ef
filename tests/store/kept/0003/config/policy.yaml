allow:
  images:
  - example/embed:1
  max_gpu_hours: 8
  namespaces:
  - batch
  service_accounts:
  - default
  sites:
  - texas
batch:
  late_penalty: 0
  margins:
    node_startup: 0s
    pod_startup: 0s
    resume: 0s
  weights:
    cost: 1
slot: 5m
version: 1
