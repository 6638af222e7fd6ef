"""What the page shows, as plain data. Each view reads one transaction, and imports neither Airflow nor FastAPI."""
