"""Who may do what, as Airflow's auth manager sees it. A route takes one of the annotated types below."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.auth.managers.models.resource_details import AccessView, DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep
from airflow.models.dag import DagModel
from fastapi import Depends, HTTPException, Request

from slackwater.reporting.scope import DagScope
from slackwater_airflow.web.store import all_dag_ids

CSRF_HEADER = "X-Requested-With"
"""CSRF protection: a form cannot send this header, and a cross-origin script cannot without a CORS preflight."""


@dataclass(frozen=True)
class Caller:
    """The logged-in user of a request, and their permissions."""

    user: BaseUser

    @property
    def name(self) -> str:
        return self.user.get_name()

    @cached_property
    def scope(self) -> DagScope:
        """The DAGs that they may read. Whoever may read every DAG also sees the jobs of DAGs that have been deleted."""
        allowed = frozenset(get_auth_manager().get_authorized_dag_ids(user=self.user))
        return DagScope() if allowed.issuperset(all_dag_ids()) else DagScope(allowed)

    def may_trigger(self, dag_id: str) -> bool:
        details = _details(dag_id)
        return get_auth_manager().is_authorized_dag(
            method="POST", access_entity=DagAccessEntity.RUN, details=details, user=self.user
        )

    def may_change(self, dag_id: str | None = None) -> bool:
        """Whether they may edit this DAG's task instances, or with no DAG, those of DAGs in general."""
        details = _details(dag_id) if dag_id else None
        return get_auth_manager().is_authorized_dag(
            method="PUT", access_entity=DagAccessEntity.TASK_INSTANCE, details=details, user=self.user
        )

    def may_operate(self) -> bool:
        """Fleet-wide actions need the permission to edit Airflow's pools, which the Op role has."""
        return get_auth_manager().is_authorized_pool(method="PUT", user=self.user)

    def require(self, allowed: bool, what: str) -> None:
        if not allowed:
            raise HTTPException(403, f"{self.name} may not {what}.")


def _details(dag_id: str) -> DagDetails:
    return DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id))


def reader(request: Request, user: GetUserDep) -> Caller:
    """Anyone who may open Airflow's own pages. The app puts this before every route."""
    caller = Caller(user)
    caller.require(get_auth_manager().is_authorized_view(access_view=AccessView.WEBSITE, user=user), "see Slackwater")
    if request.method not in ("GET", "HEAD"):
        _check_csrf(request)
    return caller


def _check_csrf(request: Request) -> None:
    """CSRF check. A browser attaches the login cookie to any site's requests, but never a bearer token."""
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer" and token.strip():
        return
    if CSRF_HEADER not in request.headers or request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        raise HTTPException(403, f"Send a bearer token. A cookie counts only from this site, with {CSRF_HEADER}.")


Reader = Annotated[Caller, Depends(reader)]


def writer(caller: Reader) -> Caller:
    """Requires the User role, or its rights on some DAG. The route must still check the DAG in question."""
    allowed = caller.may_change() or get_auth_manager().get_authorized_dag_ids(user=caller.user, method="PUT")
    caller.require(bool(allowed), "change jobs. That takes the right to edit task instances")
    return caller


def operator(caller: Reader) -> Caller:
    caller.require(caller.may_operate(), "change what bears on the whole fleet. That takes the right to edit pools")
    return caller


Writer = Annotated[Caller, Depends(writer)]
Operator = Annotated[Caller, Depends(operator)]
