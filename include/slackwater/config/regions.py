"""The grid that each cloud region draws from, under the names that the sources of signals use."""

from typing import NamedTuple


class RegionGrid(NamedTuple):
    zone: str
    """The zone's name at Electricity Maps."""
    watttime: str | None = None
    node: str | None = None
    """The pricing node at ERCOT, CAISO or PJM."""


_GRIDS = {
    "us-east-1 us-east4 eastus eastus2": RegionGrid("US-MIDA-PJM", "PJM_DC", "34964545"),
    "us-east-2": RegionGrid("US-MIDA-PJM", "PJM_SOUTHWEST_OH", "8445784"),
    "us-west-1": RegionGrid("US-CAL-CISO", "CAISO_NORTH", "TH_NP15_GEN-APND"),
    "us-west-2 us-west1": RegionGrid("US-NW-BPAT", "BPA"),
    "westus2": RegionGrid("US-NW-BPAT"),
    "westus3": RegionGrid("US-SW-AZPS", "AZPS"),
    "us-central1": RegionGrid("US-MIDW-MISO", "MISO_MASON_CITY"),
    "us-south1": RegionGrid("US-TEX-ERCO", "ERCOT_NORTHCENTRAL", "LZ_NORTH"),
    "southcentralus": RegionGrid("US-TEX-ERCO", "ERCOT_SANANTONIO", "LZ_CPS"),
    "ca-central-1": RegionGrid("CA-QC", "HQ"),
    "eu-central-1 europe-west3 germanywestcentral": RegionGrid("DE", "DE"),
    "eu-west-1 northeurope": RegionGrid("IE", "IE"),
    "eu-west-2 europe-west2 uksouth": RegionGrid("GB", "UK"),
    "eu-west-3 europe-west9 francecentral": RegionGrid("FR", "FR"),
    "eu-north-1 swedencentral": RegionGrid("SE-SE3", "SE"),
    "europe-west4 westeurope": RegionGrid("NL", "NL"),
    "ap-northeast-1 asia-northeast1 japaneast": RegionGrid("JP-TK", "JP_TK"),
}
REGIONS = {region: grid for regions, grid in _GRIDS.items() for region in regions.split()}
"""AWS, Azure and GCP share no region names, so one table serves all three."""
