"""Checks of Kubernetes objects, whether they come from files or from a cluster."""
