"""Drills of grid events: a labelled, expiring event, and a report of what came of it. See docs/drills.md."""
