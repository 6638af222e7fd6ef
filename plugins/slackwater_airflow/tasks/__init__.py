"""The bodies of the shipped DAGs' tasks. Each imports its work when it runs, so that DAG files parse quickly."""
