"""Real Kubernetes clusters for tests, with no Docker engine and no registry. See docs/design/testing.md."""
