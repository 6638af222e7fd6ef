egress_usd_per_gb: 0.02
endpoints:
- home: virginia
  name: chat
  sites:
  - ohio
  slo:
    p95_ms: 500
feeds:
- name: tariff
  options:
    history: 2h
    price_per_kwh: 0.2
    timezone: UTC
    zone: VIRGINIA
  type: tariff
sites:
- energy: metered
  name: texas
  pools:
  - gpu: H100
    gpus: 8
    name: h100
    purchase: owned
    watts_per_gpu: 800
  pue: 1.25
  zone: TEXAS
- energy: metered
  name: virginia
  pools:
  - gpu: H100
    gpus: 8
    name: h100
    purchase: owned
    watts_per_gpu: 800
  pue: 1.25
  zone: VIRGINIA
- energy: metered
  name: ohio
  pools:
  - gpu: H100
    gpus: 8
    name: h100
    purchase: owned
    watts_per_gpu: 800
  pue: 1.25
  zone: OHIO
transfer_gb_per_minute: 1000000.0
version: 1
