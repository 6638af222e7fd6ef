"""Queries on stored signals, forecasts, grid events and power readings."""
