"""What runs a job in a cluster."""
