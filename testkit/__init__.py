"""Builders, generated data and local servers that the tests and the benchmarks share."""
