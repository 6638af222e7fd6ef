-- Run once, when the PostgreSQL volume is new. Slackwater's store is a database of its own beside Airflow's.
CREATE DATABASE slackwater;
