"""The Kubernetes objects that `slackwater render` writes, as plain dictionaries."""
