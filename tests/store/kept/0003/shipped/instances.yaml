# Instance types. Edit the prices to match your region and discounts, and add the types that you rent.
#
# Sizes and prices (on demand, us-east-1, July 2026) are AWS's, as listed by Karpenter's AWS provider.
# gpu_memory_gb is for one GPU. watts_per_gpu is the card's power limit, not a measurement.
version: 1
instances:
  g4dn.xlarge:
    gpu: T4
    gpus: 1
    gpu_memory_gb: 16
    watts_per_gpu: 70
    vcpus: 4
    memory_gb: 16
    usd_per_hour: 0.526
  g5.xlarge:
    gpu: A10G
    gpus: 1
    gpu_memory_gb: 24
    watts_per_gpu: 300
    vcpus: 4
    memory_gb: 16
    usd_per_hour: 1.006
  g6.xlarge:
    gpu: L4
    gpus: 1
    gpu_memory_gb: 24
    watts_per_gpu: 72
    vcpus: 4
    memory_gb: 16
    usd_per_hour: 0.805
  g6e.xlarge:
    gpu: L40S
    gpus: 1
    gpu_memory_gb: 48
    watts_per_gpu: 350
    vcpus: 4
    memory_gb: 32
    usd_per_hour: 1.861
  p3.2xlarge:  # missing from AWS's current lists, and probably retired
    gpu: V100
    gpus: 1
    gpu_memory_gb: 16
    watts_per_gpu: 300
    vcpus: 8
    memory_gb: 61
    usd_per_hour: 3.06
  p4d.24xlarge:
    gpu: A100
    gpus: 8
    gpu_memory_gb: 40
    watts_per_gpu: 400
    vcpus: 96
    memory_gb: 1152
    usd_per_hour: 21.96
  p4de.24xlarge:
    gpu: A100
    gpus: 8
    gpu_memory_gb: 80
    watts_per_gpu: 400
    vcpus: 96
    memory_gb: 1152
    usd_per_hour: 27.45
  p5.48xlarge:
    gpu: H100
    gpus: 8
    gpu_memory_gb: 80
    watts_per_gpu: 700
    vcpus: 192
    memory_gb: 2048
    usd_per_hour: 55.04
