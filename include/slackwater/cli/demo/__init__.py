"""`slackwater demo`: a throwaway Airflow with sample jobs."""
