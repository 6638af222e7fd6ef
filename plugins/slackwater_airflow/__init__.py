"""Slackwater for Apache Airflow."""
