# Slackwater on one host: Airflow with Celery, PostgreSQL, RabbitMQ, Prometheus and Grafana.
# The secrets come from .env, which `slackwater init --with compose` writes. Needs Docker Compose 2.23.1 or later.
name: slackwater

x-service: &service
  restart: unless-stopped
  logging: {driver: local} # It rotates, which the default does not.

x-airflow: &airflow
  <<: *service
  build: {context: ., dockerfile: include/deploy/Dockerfile}
  environment: &environment
    AIRFLOW__CORE__EXECUTOR: CeleryExecutor
    AIRFLOW__CORE__DAGS_FOLDER: /opt/project/dags
    AIRFLOW__CORE__LOAD_EXAMPLES: "false"
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__AUTH_MANAGER: airflow.api_fastapi.auth.managers.simple.simple_auth_manager.SimpleAuthManager
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: admin:admin,viewer:viewer
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /opt/airflow/passwords.json
    AIRFLOW__CORE__FERNET_KEY: ${AIRFLOW_FERNET_KEY:?set it in .env}
    AIRFLOW__API__BASE_URL: http://127.0.0.1:${AIRFLOW_PORT:-8080}
    AIRFLOW__API__SECRET_KEY: ${AIRFLOW_SECRET_KEY:?set it in .env}
    AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_JWT_SECRET:?set it in .env}
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://airflow:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/airflow
    AIRFLOW__CELERY__BROKER_URL: amqp://airflow:${RABBITMQ_CELERY_PASSWORD:?set it in .env}@rabbitmq:5672/airflow
    AIRFLOW__CELERY__WORKER_CONCURRENCY: ${WORKER_CONCURRENCY:-16}
    AIRFLOW__CORE__PARALLELISM: ${PARALLELISM:-32}
    # By default a task fails if the broker is down when it is sent, or takes over 1 s. Here it waits for 20 x 30 s.
    AIRFLOW__CELERY__OPERATION_TIMEOUT: 30
    AIRFLOW__CELERY__TASK_PUBLISH_MAX_RETRIES: 20
    # The scheduler would otherwise start a process for each core whenever it sends several tasks.
    AIRFLOW__CELERY__SYNC_PARALLELISM: 1
    # Tasks are forked from the worker. What it has imported costs a job no time when it resumes.
    # Airflow sends a task again only after a timeout, so Celery must keep trying until then.
    AIRFLOW__CELERY__EXTRA_CELERY_CONFIG: >-
      {"imports": ["slackwater_airflow.preload", "slackwater_airflow.operators.pod", "slackwater_airflow.pods.runner"],
      "task_publish_retry_policy": {"max_retries": null, "interval_max": 2, "interval_step": 1},
      "broker_transport_options": {"connect_retries_timeout": 3600, "confirm_publish": true}}
    # One triggerer can take every waiting job if the other dies. The default is 1,000, watchers included.
    AIRFLOW__TRIGGERER__CAPACITY: 2000
    # A dead worker or scheduler is noticed well within a job's margins. The defaults are 5 minutes.
    AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT: 60
    AIRFLOW__SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL: 30
    # A task outlasts a restart of the database or the API server.
    AIRFLOW__WORKERS__EXECUTION_API_RETRIES: 8
    AIRFLOW__WORKERS__EXECUTION_API_RETRY_WAIT_MAX: 10
    AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT: 30
    SLACKWATER_HOME: /opt/project
    SLACKWATER_STORE_URL: postgresql://slackwater:${STORE_PASSWORD:?set it in .env}@postgres:5432/slackwater
    AIRFLOW_CONN_SLACKWATER_RABBITMQ: rabbitmq://slackwater:${RABBITMQ_WATCHER_PASSWORD:?set it in .env}@rabbitmq:5672/slackwater
    AIRFLOW_CONN_SLACKWATER_METRICS: '{"conn_type": "generic", "password": "${METRICS_TOKEN:?set it in .env}"}'
  volumes:
    - ./dags:/opt/project/dags:ro
    - ./include:/opt/project/include:ro
    - logs:/opt/airflow/logs
  depends_on:
    migrate: {condition: service_completed_successfully}
    upgrade-store: {condition: service_completed_successfully}
    rabbitmq: {condition: service_healthy}

x-once: &once
  <<: *airflow
  restart: "no"
  depends_on:
    postgres: {condition: service_healthy}

# These checks import Airflow, which takes seconds.
x-slow-check: &slow-check {interval: 60s, timeout: 50s, retries: 3, start_period: 120s}
x-quick-check: &quick-check {interval: 10s, timeout: 10s, retries: 6, start_period: 120s}

services:
  postgres:
    <<: *service
    image: postgres:18
    command: [postgres, --max_connections=200]
    shm_size: 256mb
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
      STORE_PASSWORD: ${STORE_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql
      - ./include/deploy/create-store.sql:/docker-entrypoint-initdb.d/create-store.sql:ro
    healthcheck:
      <<: *quick-check
      test: [CMD, pg_isready, --host=127.0.0.1, --port=5432, --username=airflow]

  rabbitmq:
    <<: *service
    image: rabbitmq:4.2
    hostname: rabbitmq # Its data is filed under this name.
    user: rabbitmq # A health check that ran first, as root, would leave a cookie that the server cannot read.
    ports: ["127.0.0.1:${RABBITMQ_PORT:-5672}:5672"]
    configs:
      - {source: rabbitmq-settings, target: /etc/rabbitmq/conf.d/20-slackwater.conf}
      - {source: rabbitmq-accounts, target: /etc/rabbitmq/definitions.json}
    volumes:
      - rabbitmq:/var/lib/rabbitmq
    healthcheck:
      <<: *quick-check
      test: [CMD, rabbitmq-diagnostics, --quiet, check_port_connectivity, --address, 127.0.0.1]

  migrate:
    <<: *once
    command: [airflow, db, migrate]

  upgrade-store:
    <<: *once
    entrypoint: [slackwater]
    command: [store, upgrade]

  api-server:
    <<: *airflow
    # Airflow wants its logins in a file that it can write to.
    command:
      - bash
      - -c
      - (umask 077; printenv LOGINS > "$$AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE") && exec airflow api-server
    environment:
      <<: *environment
      LOGINS: '{"admin": "${AIRFLOW_ADMIN_PASSWORD:?set it in .env}", "viewer": "${AIRFLOW_VIEWER_PASSWORD:?set it in .env}"}'
    ports: ["127.0.0.1:${AIRFLOW_PORT:-8080}:8080"]
    healthcheck:
      <<: *quick-check
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8080/api/v2/monitor/health"]

  scheduler:
    <<: *airflow
    command: [airflow, scheduler]
    healthcheck:
      <<: *slow-check
      test: [CMD, airflow, jobs, check, --job-type=SchedulerJob, --local, --allow-multiple, --limit=0]

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
    healthcheck:
      <<: *slow-check
      test: [CMD, airflow, jobs, check, --job-type=DagProcessorJob, --local, --allow-multiple, --limit=0]

  triggerer:
    <<: *airflow
    command: [airflow, triggerer]
    deploy: {replicas: "${TRIGGERERS:-2}"}
    healthcheck:
      <<: *slow-check
      test: [CMD, airflow, jobs, check, --job-type=TriggererJob, --local, --allow-multiple, --limit=0]

  worker:
    <<: *airflow
    command: [airflow, celery, worker]
    deploy: {replicas: "${WORKERS:-2}"}
    environment:
      <<: *environment
      DUMB_INIT_SETSID: 0 # A stop signals the worker alone, which then lets its tasks finish.
    stop_grace_period: 2m
    depends_on:
      api-server: {condition: service_healthy}
    healthcheck:
      <<: *slow-check
      test:
        - CMD-SHELL
        - celery --app airflow.providers.celery.executors.celery_executor.app inspect ping --timeout 20 --destination "celery@$$HOSTNAME"

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    secrets: [slackwater-token]
    volumes:
      - ./include/deploy/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./include/deploy/monitoring:/etc/slackwater:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *quick-check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:?set it in .env}
      GF_SECURITY_SECRET_KEY: ${GRAFANA_SECRET_KEY:?set it in .env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/slackwater/dashboard.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./include/deploy/compose/grafana-datasources.yml:/etc/grafana/provisioning/datasources/slackwater.yml:ro
      - ./include/deploy/compose/grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/slackwater.yml:ro
      - ./include/deploy/monitoring:/etc/slackwater:ro
      - grafana:/var/lib/grafana
    healthcheck:
      <<: *quick-check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

configs:
  rabbitmq-settings:
    # Celery acknowledges a task when it ends, and by default RabbitMQ drops a worker that takes over 30 minutes.
    content: |
      consumer_timeout = 604800000
      definitions.import_backend = local_filesystem
      definitions.local.path = /etc/rabbitmq/definitions.json
  rabbitmq-accounts:
    # Whoever can write to Celery's queue commands the workers, so jobs have a virtual host of their own.
    content: |
      {
        "vhosts": [{"name": "airflow"}, {"name": "slackwater"}],
        "users": [
          {"name": "airflow", "password": "${RABBITMQ_CELERY_PASSWORD}", "tags": []},
          {"name": "slackwater", "password": "${RABBITMQ_WATCHER_PASSWORD}", "tags": []},
          {"name": "sender", "password": "${RABBITMQ_SENDER_PASSWORD:?set it in .env}", "tags": []}
        ],
        "permissions": [
          {"user": "airflow", "vhost": "airflow", "configure": ".*", "write": ".*", "read": ".*"},
          {"user": "slackwater", "vhost": "slackwater", "configure": ".*", "write": ".*", "read": ".*"},
          {"user": "sender", "vhost": "slackwater", "configure": "", "write": "amq.default", "read": ""}
        ],
        "queues": [
          {"name": "slackwater.jobs", "vhost": "slackwater", "durable": true, "auto_delete": false,
           "arguments": {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "slackwater.jobs.dead"}},
          {"name": "slackwater.jobs.dead", "vhost": "slackwater", "durable": true, "auto_delete": false, "arguments": {}}
        ]
      }

secrets:
  slackwater-token: {environment: METRICS_TOKEN}

volumes:
  postgres:
  rabbitmq:
  logs:
  prometheus:
  grafana:
