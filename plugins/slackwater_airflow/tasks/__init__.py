"""What the shipped DAGs call."""
