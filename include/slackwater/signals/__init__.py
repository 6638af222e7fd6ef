"""Prices, carbon and spot capacity over time, each value with the moment it became known."""
