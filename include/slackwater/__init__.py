"""Slackwater's core: signals, forecasts, the planner and the ledger. It never imports Airflow."""
