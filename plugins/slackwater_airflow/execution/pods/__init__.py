"""How `ShiftedPodOperator` runs its pod. Loaded when a task runs, not when a DAG is parsed."""
