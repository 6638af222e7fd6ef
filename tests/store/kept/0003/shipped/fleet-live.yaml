# An example fleet on sources that need no key. The sites and London's tariff are made up; all else is live.
# Only Great Britain publishes carbon without a key, so jobs at home elsewhere are planned on cost alone.
version: 1
egress_usd_per_gb: 0.02

sites:
  - name: california
    zone: US-CAL-CISO
    timezone: America/Los_Angeles
    energy: metered
    pue: 1.3
    pools:
      - {name: h100, gpu: H100, gpus: 32, gpus_per_node: 8, watts_per_gpu: 700, purchase: owned}

  - name: frankfurt
    zone: DE
    timezone: Europe/Berlin
    energy: metered
    pue: 1.3
    pools:
      - {name: h100, gpu: H100, gpus: 32, gpus_per_node: 8, watts_per_gpu: 700, purchase: owned}

  - name: london
    zone: GB
    timezone: Europe/London
    energy: metered
    pue: 1.3
    pools:
      - {name: h100, gpu: H100, gpus: 32, gpus_per_node: 8, watts_per_gpu: 700, purchase: owned}

feeds:
  - name: caiso
    type: caiso
    options: {zone: US-CAL-CISO, node: TH_NP15_GEN-APND, history: 25d}
  # Day-ahead prices from Energy-Charts (Fraunhofer ISE), CC BY 4.0, in dollars at the ECB's rate.
  - name: epex
    type: energy_charts
    options: {zone: DE, history: 25d}
  - name: neso
    type: neso
    options: {zone: GB, history: 25d}
  - name: example-tariff
    type: tariff
    options:
      zone: GB
      timezone: Europe/London
      history: 25d
      usd_rate: 1.3
      price_per_kwh: 0.09
      periods:
        - {start: "16:00", end: "19:00", days: [mon, tue, wed, thu, fri], price_per_kwh: 0.19}
        - {start: "23:00", end: "06:00", price_per_kwh: 0.05}
