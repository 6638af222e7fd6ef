"""Inference endpoints: autoscaling, placement, migration, canary analysis, routing and drills."""

STAGES = ("survey", "provision", "warm", "shift", "bake", "drain", "scale_down")
"""The stages of a migration. Its DAG has a task for each."""
LAST_STAGE = "settle"
