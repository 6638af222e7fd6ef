"""What Airflow learns about this provider. Keep it free of imports: it runs in every Airflow process."""

from typing import Any


def _option(description: str, default: str = "", kind: str = "string", sensitive: bool = False) -> dict[str, Any]:
    found = {"description": description, "default": default, "type": kind, "sensitive": sensitive}
    return found | {"version_added": "0.1.0", "example": None}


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
    }
    return {
        "package-name": "slackwater",
        "name": "Slackwater",
        "description": "Run LLM work when and where it is cheapest and cleanest, and never late.",
        "config": {"slackwater": {"description": "Where Slackwater keeps its files and store.", "options": options}},
    }
