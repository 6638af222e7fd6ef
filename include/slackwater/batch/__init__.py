"""Batch jobs: their description, ledger, receipts, intake and workloads."""
