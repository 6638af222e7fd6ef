"""What the page shows, as plain data. Each function reads one `Book`, and none knows of Airflow or HTTP."""
