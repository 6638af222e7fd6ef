# An example fleet with endpoints. The sites, models and speeds are made up. To try it, copy it over ../fleet.yaml
# and run: slackwater render --out deploy --job-namespace batch
version: 1
egress_usd_per_gb: 0.02

own_pods:
  image: registry.example.com/slackwater:0.1.0  # built from include/deploy/Dockerfile

sites:
  # Your own machines. Nothing provisions them, so the pool says how its nodes are labelled and tainted.
  - name: texas
    zone: US-TEX-ERCO
    timezone: America/Chicago
    energy: metered
    pue: 1.3
    kubernetes_conn_id: k8s_texas
    rtt_ms: {virginia: 35}
    pools:
      - name: h100
        gpu: H100
        gpus: 32
        gpus_per_node: 8
        gpu_memory_gb: 80
        watts_per_gpu: 700
        purchase: owned
        node_selector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
        tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]

  # EKS with Karpenter. Each pool becomes a NodePool, whose label and taint its pods are given.
  - name: virginia
    cloud_region: us-east-1
    timezone: America/New_York
    energy: included
    kubernetes_conn_id: k8s_virginia
    karpenter:
      cluster_name: llm-virginia
      version: "1.14"
      # ami: al2023@v20260801  # pin one, or each new image replaces the nodes
    pools:
      # A small on-demand core, for endpoints that must not be interrupted.
      - {name: core, instance: g6e.xlarge, gpus: 4, purchase: on-demand}
      # Spot, for batch jobs.
      - {name: batch, instance: g6.xlarge, gpus: 32, purchase: spot, market: us-east-1/g6.xlarge}

endpoints:
  # At home in Texas. Virginia holds a copy with no replicas, to which it can be moved.
  - name: chat
    namespace: inference
    home: texas
    sites: [virginia]
    critical: true  # never on spot
    slo: {p95_ms: 2000}
    replicas: {min: 2, max: 4}
    model:
      source: https://models.example.com/chat-8b-Q4_K_M.gguf
      quantization: Q4_K_M
      size_gb: 4.9
      context_size: 8192
    # Or the path of a file from `slackwater profile`. It decides the pool at each site.
    profile:
      version: 1
      gpu_memory_gb: 8
      memory_gb: 8
      gpu_types:
        H100: {tokens_per_second: 2400, requests_per_second: 12, p95_ms: 600, warmup: 1m}
        L40S: {tokens_per_second: 1100, requests_per_second: 5, p95_ms: 1200, warmup: 90s}
    router:
      type: httproute
      site: texas
      name: chat
      backends: {texas: chat, virginia: chat-virginia}

  # Goes to zero when idle, and its spot node with it. A small proxy holds requests until it is back.
  - name: summarise
    namespace: inference
    home: virginia
    pools: {virginia: batch}
    slo: {p95_ms: 10000}
    replicas: {min: 0, max: 3}
    model:
      source: https://models.example.com/summarise-3b-Q4_K_M.gguf
      size_gb: 2
      memory_gb: 4
      load_time: 10m
    scaling: {idle_after: 15m, requests_per_second: 2, no_warmup: true}

  # A Deployment that you write yourself. Slackwater renders the rights to it.
  - name: embed
    kind: Deployment
    namespace: inference
    home: texas
    slo: {p95_ms: 300}
    probe: {path: /v1/embeddings}

feeds:
  - name: generated
    type: generated
    options: {seed: 1}
