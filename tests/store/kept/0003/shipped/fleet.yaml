# yaml-language-server: $schema=fleet.schema.json
# An example fleet. Replace it with yours, or draft each site: slackwater draft-site --kubeconfig FILE
version: 1
egress_usd_per_gb: 0.02

sites:
  - name: texas
    zone: US-TEX-ERCO
    timezone: America/Chicago
    energy: metered
    pue: 1.3
    # Does your power bill charge for each kW of the month's peak? Say so for each metered site, or write [].
    # demand_charges: [{usd_per_kw: 18}]
    # kubernetes_conn_id: k8s_texas
    pools:
      - name: h100
        gpu: H100
        gpus: 32
        gpus_per_node: 8
        watts_per_gpu: 700
        purchase: owned
        # node_selector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
        # tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
        # maintenance: [{start: 2027-03-01T02:00:00Z, end: 2027-03-01T06:00:00Z}]

  - name: virginia
    zone: US-MIDA-PJM
    timezone: America/New_York
    energy: metered
    pue: 1.3
    pools:
      - {name: h100, gpu: H100, gpus: 32, gpus_per_node: 8, watts_per_gpu: 700, purchase: owned}

  - name: california
    zone: US-CAL-CISO
    timezone: America/Los_Angeles
    energy: metered
    pue: 1.3
    pools:
      - {name: h100, gpu: H100, gpus: 32, gpus_per_node: 8, watts_per_gpu: 700, purchase: owned}

feeds:
  # Made-up signals, so that everything runs before you have a real source. Receipts say that they are generated.
  - name: generated
    type: generated
    options: {seed: 1}
  # - name: my-prices
  #   type: file
  #   options: {path: signals.csv}
