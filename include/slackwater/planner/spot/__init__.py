"""Spot capacity, and jobs that can stop and resume. docs/design/planning.md describes the method."""
