"""Queries on endpoints, their replicas and their decisions."""
