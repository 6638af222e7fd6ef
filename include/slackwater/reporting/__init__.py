"""What the page, the API and Prometheus show."""
