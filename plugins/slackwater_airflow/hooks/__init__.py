"""Airflow connections as the credentials of feeds."""
