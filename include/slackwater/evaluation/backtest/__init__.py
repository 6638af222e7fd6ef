"""Replay of past signals and jobs through the planner."""
