"""The DAGs whose jobs a user may see."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DagScope:
    dag_ids: frozenset[str] | None = None
    """None stands for every DAG."""

    def __contains__(self, dag_id: str) -> bool:
        return self.dag_ids is None or dag_id in self.dag_ids
