"""The checks behind `slackwater doctor`: of a project in `checks`, of files in `manifests`, of a cluster in `live`."""
