"""Pipelines in the ledger: what a task knows of the later stages, and their advance bookings."""
