"""What each job cost and emitted, beside its baseline."""
