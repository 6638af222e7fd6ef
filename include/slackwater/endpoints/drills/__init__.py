"""Drills of grid events: a labelled, expiring event, and a report of its effects. See docs/operations/runbook.md."""
