"""Backtests on past signals and jobs, and reviews of the live policy."""
