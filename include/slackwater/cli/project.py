"""Write a project folder: the DAGs, the configuration, the deployment files and their secrets."""

import base64
import json
import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from slackwater.common.files import shipped_root
from slackwater.config import Fleet, Policy
from slackwater.errors import InputError

_SHIPPED = ("dags/*.py", "include/config/**/*.yaml", "include/deploy/**/*", "docker-compose.yaml", ".dockerignore")
_SECRETS = (
    "AIRFLOW_ADMIN_PASSWORD",
    "AIRFLOW_VIEWER_PASSWORD",
    "GRAFANA_ADMIN_PASSWORD",
    "GRAFANA_SECRET_KEY",
    "POSTGRES_PASSWORD",
    "STORE_PASSWORD",
    "RABBITMQ_CELERY_PASSWORD",
    "RABBITMQ_WATCHER_PASSWORD",
    "RABBITMQ_SENDER_PASSWORD",
    "METRICS_TOKEN",
    "AIRFLOW_SECRET_KEY",
    "AIRFLOW_JWT_SECRET",
)


def schemas() -> dict[str, str]:
    """The JSON Schema of each configuration file, by its path in a project."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        f"include/config/{name}.schema.json": json.dumps(dialect | model.model_json_schema(), indent=1) + "\n"
        for name, model in (("fleet", Fleet), ("policy", Policy))
    }


def project_files(fleet_text: str | None = None) -> dict[str, str]:
    root = shipped_root()
    paths = [path for pattern in _SHIPPED for path in root.glob(pattern) if path.is_file()]
    files = {path.relative_to(root).as_posix(): path.read_text("utf-8") for path in paths} | schemas()
    if fleet_text is not None:
        files["include/config/fleet.yaml"] = "# yaml-language-server: $schema=fleet.schema.json\n" + fleet_text
    return files | {".env": _secrets(), ".gitignore": ".env\ndist/\nslackwater.db*\n"}


def _secrets() -> str:
    lines = [f"{name}={secrets.token_hex(32)}" for name in _SECRETS]
    return "\n".join([*lines, f"AIRFLOW_FERNET_KEY={base64.urlsafe_b64encode(secrets.token_bytes(32)).decode()}", ""])


def write_project(folder: Path, files: dict[str, str]) -> None:
    """Write all of `files` or none, and overwrite nothing. The folder may already hold an Airflow project."""
    optional = (".gitignore", ".dockerignore")
    files = {name: text for name, text in files.items() if name not in optional or not (folder / name).exists()}
    if taken := [name for name in files if os.path.lexists(folder / name)]:
        raise InputError(f"{folder}: already has {', '.join(sorted(taken)[:5])}. Nothing was written.")
    made: list[Path] = []
    try:
        for name, text in files.items():
            path = folder / name
            made.append(next((parent for parent in reversed(path.parents) if not parent.exists()), path))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o600 if name == ".env" else 0o666, exist_ok=False)
            path.write_text(text, "utf-8")
    except OSError as error:
        for path in made:
            with suppress(OSError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        raise InputError(f"{folder}: cannot be written: {error.strerror}. Nothing was left behind.") from None
