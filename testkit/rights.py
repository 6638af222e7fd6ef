"""A user who has rights on only one of two DAGs."""

from contextlib import contextmanager

from airflow.api_fastapi.app import get_auth_manager
from airflow.models.dag import DagModel
from airflow.models.dagbundle import DagBundleModel
from airflow.utils.session import create_session

from testkit.web import api_server


@contextmanager
def rights_on_one_dag(monkeypatch, own="vision_dag", other="speech_dag"):
    """The simple auth manager has no rights by DAG, so its one check is narrowed for the user `user`."""
    api_server()
    manager = get_auth_manager()
    by_role = manager.is_authorized_dag

    def by_dag(*, user, details=None, **asked):
        is_theirs = user.get_name() != "user" or (details is not None and details.id == own)
        return is_theirs and by_role(user=user, details=details, **asked)

    monkeypatch.setattr(manager, "is_authorized_dag", by_dag)
    with create_session() as session:
        session.merge(DagBundleModel(name="bundle"))
        session.flush()
        session.add_all(DagModel(dag_id=name, bundle_name="bundle") for name in (own, other))
    try:
        yield
    finally:
        with create_session() as session:
            session.execute(DagModel.__table__.delete())
