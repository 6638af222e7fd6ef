"""The plugin mounted as Airflow's API server mounts it, behind the real simple auth manager, in this process."""

import os
import secrets
from functools import cache

from airflow import settings
from airflow.api_fastapi.app import create_auth_manager, get_auth_manager, init_plugins
from airflow.api_fastapi.auth.managers.simple.user import SimpleAuthManagerUser
from airflow.models import import_all_models
from airflow.models.base import Base
from fastapi import FastAPI
from fastapi.testclient import TestClient

from slackwater_airflow.plugin import SlackwaterPlugin
from slackwater_airflow.web import ledgers

APP = SlackwaterPlugin.fastapi_apps[0]["app"].app
_TABLES = ("dag", "dag_bundle", "dag_bundle_team", "team", "revoked_token")


@cache
def api_server():
    """Only the tables that logins need are made, since `airflow db migrate` takes seconds."""
    os.environ.setdefault("AIRFLOW__API_AUTH__JWT_SECRET", secrets.token_hex(64))
    import_all_models()
    Base.metadata.create_all(settings.engine, [Base.metadata.tables[name] for name in _TABLES])
    server = FastAPI()
    server.state.auth_manager = create_auth_manager()
    init_plugins(server)
    return server


def token_of(role):
    """`role` is viewer, user, op or admin, and is the user's name too."""
    api_server()
    return get_auth_manager().generate_jwt(SimpleAuthManagerUser(username=role, role=role))


def client_of(role):
    """Sends that role's bearer token, or none for None. Paths are taken from /slackwater."""
    headers = {"Authorization": f"Bearer {token_of(role)}"} if role else {}
    return TestClient(api_server(), base_url="http://testserver/slackwater", headers=headers)


def serve(project, monkeypatch):
    """Has the app answer from this project, on its clock. Returns `client_of`."""
    # With any `dependency_overrides`, FastAPI would analyse every dependency again at each request.
    monkeypatch.setattr(ledgers, "_open", lambda *_: project.ledger)
    return client_of
