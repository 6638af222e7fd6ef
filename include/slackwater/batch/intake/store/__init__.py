"""Queries on submissions and on the state of message queues."""
