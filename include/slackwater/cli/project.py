"""Write a project folder: the DAGs, the configuration, the deployment files and their secrets."""

import base64
import json
import os
import secrets
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from slackwater.common.files import shipped_root
from slackwater.config import Fleet, Policy
from slackwater.errors import InputError

_DEPLOY = "include/deploy/"
_IMAGES = (f"{_DEPLOY}*Dockerfile", f"{_DEPLOY}install-core.sh", ".dockerignore")
_MONITORING = f"{_DEPLOY}monitoring/*"


def _dags(names: str) -> tuple[str, ...]:
    return tuple(f"dags/slackwater_{name}.py" for name in names.split())


_BASE = (*_dags("ingest forecast plan sweep"), "include/config/fleet.yaml", "include/config/policy.yaml")
FEATURES = {
    "submit": _dags("submit_job"),
    "queue": _dags("submit_job queue_intake"),
    "grid-events": _dags("grid_event"),
    "drills": _dags("drill"),
    "review": _dags("weekly_review"),
    "endpoints": (*_dags("scale_endpoints watch_grid spot_eviction migrate_endpoint discover_endpoints"), *_IMAGES),
    "telemetry": (*_dags("telemetry"), f"{_DEPLOY}agent*.yaml"),
    "publish": _dags("publish"),
    "monitoring": (_MONITORING,),
    "compose": ("docker-compose.yaml", f"{_DEPLOY}compose/*", f"{_DEPLOY}create-store.sql", _MONITORING, *_IMAGES),
    "helm": (f"{_DEPLOY}helm-values.yaml", *_IMAGES),
    "examples": ("include/config/examples/*.yaml", "include/config/instances.yaml"),
}
"""The shipped files that each optional feature needs, beyond those of batch jobs."""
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


def project_files(features: Collection[str] = FEATURES, fleet_text: str | None = None) -> dict[str, str]:
    """The files of a project for batch jobs and these `features`, by path."""
    root = shipped_root()
    patterns = [*_BASE, *(pattern for name in features for pattern in FEATURES[name])]
    paths = [path for pattern in patterns for path in root.glob(pattern)]
    files = {path.relative_to(root).as_posix(): path.read_text("utf-8") for path in paths} | schemas()
    if fleet_text is not None:
        files["include/config/fleet.yaml"] = "# yaml-language-server: $schema=fleet.schema.json\n" + fleet_text
    if "compose" in features or "helm" in features:
        files[".env"] = _secrets()
    return files | {".gitignore": ".env\nairflow/\ndist/\nslackwater.db*\n"}


def add_features(folder: Path, features: Collection[str]) -> list[str]:
    """Write the files of these features that a project lacks, and return their paths."""
    base = project_files(())
    wanted = {name: text for name, text in project_files(features).items() if name not in base}
    missing = {name: text for name, text in wanted.items() if not os.path.lexists(folder / name)}
    write_project(folder, missing)
    return sorted(missing)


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
