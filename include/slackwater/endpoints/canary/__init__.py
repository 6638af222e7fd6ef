"""Canary analysis: whether a site that has been given traffic keeps the endpoint's SLO."""
