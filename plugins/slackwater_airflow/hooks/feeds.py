"""One hook for each connection type in `provider`, and the lookup that the ingest task gives to feeds."""

from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowNotFoundException

from slackwater.feeds.secrets import Credentials, address


class FeedHook(BaseHook):
    """Reads a connection of any type."""

    conn_name_attr = "conn_id"
    default_conn_name = ""

    def __init__(self, conn_id: str | None = None) -> None:
        super().__init__()
        self.conn_id = conn_id or self.default_conn_name

    def get_conn(self) -> Credentials:
        found = self.get_connection(self.conn_id)
        return Credentials(found.login or "", found.password or "", found.extra_dejson, address(found.host, found.port))


def credentials(conn_id: str) -> Credentials | None:
    try:
        return FeedHook(conn_id).get_conn()
    except AirflowNotFoundException:
        return None


class AzureMonitorHook(FeedHook):
    conn_type, hook_name, default_conn_name = "azuremonitor", "Azure Monitor", "slackwater_azure_monitor"


class ElectricityMapsHook(FeedHook):
    conn_type, hook_name, default_conn_name = "electricitymaps", "Electricity Maps", "slackwater_electricity_maps"


class EntsoeHook(FeedHook):
    conn_type, hook_name, default_conn_name = "entsoe", "ENTSO-E", "slackwater_entsoe"


class ErcotHook(FeedHook):
    conn_type, hook_name, default_conn_name = "ercot", "ERCOT", "slackwater_ercot"


class GcpBillingHook(FeedHook):
    conn_type, hook_name, default_conn_name = "gcpbilling", "Google Cloud billing catalog", "slackwater_gcp"


class OpenAdrHook(FeedHook):
    conn_type, hook_name, default_conn_name = "openadr", "OpenADR 3", "slackwater_openadr"


class OpenMeteoHook(FeedHook):
    conn_type, hook_name, default_conn_name = "openmeteo", "Open-Meteo", "slackwater_open_meteo"


class PjmHook(FeedHook):
    conn_type, hook_name, default_conn_name = "pjm", "PJM Data Miner", "slackwater_pjm"


class PrometheusHook(FeedHook):
    conn_type, hook_name, default_conn_name = "prometheus", "Prometheus", "slackwater_prometheus"


class WattTimeHook(FeedHook):
    conn_type, hook_name, default_conn_name = "watttime", "WattTime", "slackwater_watttime"
