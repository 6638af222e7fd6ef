"""Replay a trace of requests under the rule that sizes endpoints."""
