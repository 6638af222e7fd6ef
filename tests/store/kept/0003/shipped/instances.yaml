# Your own prices and machine types, for a pool's `instance`.
#
# The GPU instance types of AWS, GCP and Azure, such as p5.48xlarge, a3-highgpu-8g and Standard_ND96isr_H100_v5, are
# built in, with list prices for one US region. To change one, give only the keys that differ.
version: 1
instances:
  # p5.48xlarge:
  #   usd_per_hour: 41.50
  dgx-h100:
    gpu: H100
    gpus: 8
    gpu_memory_gb: 80  # of one GPU
    watts_per_gpu: 700
    vcpus: 224
    memory_gb: 2048
