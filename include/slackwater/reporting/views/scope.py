"""Whose jobs a reader may see."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, bindparam, true


@dataclass(frozen=True)
class Scope:
    dag_ids: frozenset[str] | None = None
    """None stands for every DAG."""

    def __contains__(self, dag_id: str) -> bool:
        return self.dag_ids is None or dag_id in self.dag_ids

    def admits(self, dag_id: ColumnElement[str]) -> ColumnElement[bool]:
        """The same test in SQL."""
        if self.dag_ids is None:
            return true()
        return dag_id.in_(bindparam(None, sorted(self.dag_ids), expanding=True))
