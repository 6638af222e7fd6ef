"""Checks that need a running cluster. They only read."""
