"""Kueue and the JobSet controller for tests: the real programs where a variable names them, and else a stand-in."""
