"""Replay a trace of requests through the endpoint autoscaler."""
