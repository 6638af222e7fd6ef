# Values for Apache Airflow's official Helm chart, 1.22. PostgreSQL and the broker are yours to provide.
# The namespace must have these first:
#   Secret slackwater            kubectl create secret generic slackwater --from-env-file=.env
#   Secret slackwater-airflow-db its key `connection` is the URL of Airflow's database
#   Secret slackwater-store      the same, for Slackwater's own database
#   Secret slackwater-broker     the same, for Celery's broker
#   ConfigMap slackwater-config  kubectl create configmap slackwater-config --from-file=include/config
airflowVersion: 3.3.2
executor: CeleryExecutor
images:
  airflow:
    # Yours, built from the Dockerfile beside this file.
    repository: registry.example.com/slackwater-airflow
    tag: 0.1.0

postgresql: {enabled: false}
redis: {enabled: false}
statsd: {enabled: false}
data:
  metadataSecretName: slackwater-airflow-db
  brokerUrlSecretName: slackwater-broker

# Each site is reached through its Airflow connection, with the rights that `slackwater render` writes.
allowPodLaunching: false

# These come from the Secret slackwater, and so stay the same from one upgrade to the next.
enableBuiltInSecretEnvVars:
  AIRFLOW__CORE__FERNET_KEY: false
  AIRFLOW__API__SECRET_KEY: false
  AIRFLOW__API_AUTH__JWT_SECRET: false
  AIRFLOW_CONN_AIRFLOW_DB: false
secret:
  - {envName: AIRFLOW__CORE__FERNET_KEY, secretName: slackwater, secretKey: AIRFLOW_FERNET_KEY}
  - {envName: AIRFLOW__API__SECRET_KEY, secretName: slackwater, secretKey: AIRFLOW_SECRET_KEY}
  - {envName: SLACKWATER_STORE_URL, secretName: slackwater-store, secretKey: connection}
env:
  - {name: SLACKWATER_HOME, value: /opt/project}

volumes:
  - name: slackwater-config
    configMap: {name: slackwater-config}
volumeMounts:
  - {name: slackwater-config, mountPath: /opt/project/include/config, readOnly: true}

# docker-compose.yaml has the same settings, with the reason for each.
config:
  core:
    parallelism: 32
  celery:
    worker_concurrency: 16
    operation_timeout: 30
    task_publish_max_retries: 20
    sync_parallelism: 1
    extra_celery_config: >-
      {"imports": ["slackwater_airflow.preload", "slackwater_airflow.operators.pod", "slackwater_airflow.pods.runner"],
      "task_publish_retry_policy": {"max_retries": null, "interval_max": 2, "interval_step": 1},
      "broker_transport_options": {"connect_retries_timeout": 3600, "confirm_publish": true}}
  triggerer:
    capacity: 2000
  scheduler:
    task_instance_heartbeat_timeout: 60
    orphaned_tasks_check_interval: 30
  workers:
    execution_api_retries: 8
    execution_api_retry_wait_max: 10
    execution_api_timeout: 30

migrateDatabaseJob:
  args: [bash, -c, airflow db migrate && slackwater store upgrade]

createUserJob:
  # The chart would give admin the password "admin".
  args:
    - bash
    - -c
    - >-
      exec airflow users create --role Admin --username admin --password "$ADMIN_PASSWORD"
      --email admin@example.com --firstname admin --lastname user
  env:
    - name: ADMIN_PASSWORD
      valueFrom: {secretKeyRef: {name: slackwater, key: AIRFLOW_ADMIN_PASSWORD}}

apiServer:
  replicas: 2
  env:
    - &jwt-secret
      name: AIRFLOW__API_AUTH__JWT_SECRET
      valueFrom: {secretKeyRef: {name: slackwater, key: AIRFLOW_JWT_SECRET}}
    - name: METRICS_TOKEN
      valueFrom: {secretKeyRef: {name: slackwater, key: METRICS_TOKEN}}
    - name: AIRFLOW_CONN_SLACKWATER_METRICS
      value: '{"conn_type": "generic", "password": "$(METRICS_TOKEN)"}'

scheduler:
  replicas: 2
  env: [*jwt-secret]

triggerer:
  replicas: 2
  persistence: {size: 10Gi}

workers:
  celery:
    replicas: 2
    persistence: {size: 10Gi}
