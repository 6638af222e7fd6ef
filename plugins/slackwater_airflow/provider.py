"""What Airflow learns about this provider. Keep it free of imports: it runs in every Airflow process."""

from typing import Any


def _option(description: str, default: str = "", kind: str = "string", sensitive: bool = False) -> dict[str, Any]:
    found = {"description": description, "default": default, "type": kind, "sensitive": sensitive}
    return found | {"version_added": "0.1.0", "example": None}


def _form(kind: str, hook: str, name: str, labels: dict[str, str], **secrets: str) -> dict[str, Any]:
    """A connection type whose form shows the standard fields in `labels`, and `secrets` as extra ones."""
    hidden = [field for field in ("host", "port", "schema", "login") if field not in labels]
    schema = {"type": ["string", "null"], "format": "password"}
    return {
        "connection-type": kind,
        "hook-class-name": f"slackwater_airflow.hooks.feeds.{hook}",
        "hook-name": name,
        "ui-field-behaviour": {"hidden-fields": hidden, "relabeling": labels},
        "conn-fields": {field: {"label": label, "schema": schema} for field, label in secrets.items()},
    }


def _rabbitmq() -> dict[str, Any]:
    labels = {"host": "Host", "port": "Port", "schema": "Virtual host", "login": "User name"}
    texts = {"queue": "Queue", "dead_letter_queue": "Dead-letter queue", "ca_file": "CA file"}
    fields = {name: {"label": label, "schema": {"type": ["string", "null"]}} for name, label in texts.items()}
    fields["tls"] = {"label": "TLS", "schema": {"type": ["boolean", "null"]}}
    own = {"hook-class-name": "slackwater_airflow.hooks.rabbitmq.RabbitMQHook", "conn-fields": fields}
    return _form("rabbitmq", "", "RabbitMQ", labels) | own


def _connection_types() -> list[dict[str, Any]]:
    account = {"login": "User name", "password": "Password"}
    prometheus = {"host": "URL, for a site's prometheus_conn_id", "password": "Password, or a token alone"}
    return [
        _form("azuremonitor", "AzureMonitorHook", "Azure Monitor", {"login": "Client id", "password": "Client secret"}),
        _form("electricitymaps", "ElectricityMapsHook", "Electricity Maps", {"password": "API token"}),
        _form("entsoe", "EntsoeHook", "ENTSO-E", {"password": "Security token"}),
        _form("ercot", "ErcotHook", "ERCOT", account, api_key="Subscription key"),
        _form("gcpbilling", "GcpBillingHook", "Google Cloud billing catalog", {"password": "API key"}),
        _form("openadr", "OpenAdrHook", "OpenADR 3", {"login": "Client id", "password": "Client secret"}),
        _form("openmeteo", "OpenMeteoHook", "Open-Meteo", {"host": "Host", "password": "API key"}),
        _form("pjm", "PjmHook", "PJM Data Miner", {"password": "Subscription key"}),
        _form("prometheus", "PrometheusHook", "Prometheus", account | prometheus),
        _rabbitmq(),
        _form("watttime", "WattTimeHook", "WattTime", account),
    ]


def get_provider_info() -> dict[str, Any]:
    options = {
        "home": _option(
            "The project folder, which holds include/config. Default: $SLACKWATER_HOME, or Airflow's home."
        ),
        "store_conn_id": _option("The connection to a PostgreSQL store. It overrides store_url."),
        "store_url": _option(
            "The store's URL. Default: $SLACKWATER_STORE_URL, or slackwater.db in the project folder.", sensitive=True
        ),
        "poll_seconds": _option("How often a triggerer reads the plan for its waiting tasks.", "5", "float"),
        "min_defer_seconds": _option("The least time that a task stays deferred.", "15", "float"),
    }
    return {
        "package-name": "slackwater",
        "name": "Slackwater",
        "description": "Run LLM work when and where it is cheapest and cleanest, by its deadline.",
        "task-decorators": [{"name": "shifted", "class-name": "slackwater_airflow.decorators.shifted.shifted_task"}],
        "connection-types": _connection_types(),
        "config": {"slackwater": {"description": "Where Slackwater keeps its files and store.", "options": options}},
    }
