"""The kube-scheduler extender. It works from watches on one cluster, with no project, store or Airflow."""
