# yaml-language-server: $schema=policy.schema.json
version: 1
slot: 15m
# rollout: shadow  # run every job at once, and only record what shifting would save; then 10%, up to 100%

batch:
  weights: {latency: 0.05, cost: 0.6, carbon: 0.35}
  min_saving: 0.02
  margins: {resume: 2m, pod_startup: 5m, node_startup: 10m}

# endpoints: {mode: act}  # until then, endpoints are neither scaled nor moved

# What jobs from the form, the API or a queue may use. While a list is empty, none is accepted.
allow:
  images: []
  namespaces: []
  service_accounts: []
  sites: []
  max_gpu_hours: 0
