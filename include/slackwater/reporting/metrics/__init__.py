"""Prometheus metrics. Each is a gauge that is read from the store at a scrape, so every server gives the same."""
