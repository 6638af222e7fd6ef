"""Spot capacity, and jobs that can stop and resume. docs/spot.md describes the method."""
