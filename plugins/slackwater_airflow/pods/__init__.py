"""How `ShiftedPodOperator` runs its pod. Only `task` is imported when a DAG is parsed."""
