# Airflow and PostgreSQL on one machine. The secrets come from .env, which `slackwater init` writes.
name: slackwater

x-airflow: &airflow
  build: {context: ., dockerfile: include/deploy/Dockerfile}
  image: slackwater-airflow
  restart: unless-stopped
  environment:
    AIRFLOW__CORE__EXECUTOR: LocalExecutor
    AIRFLOW__CORE__LOAD_EXAMPLES: "false"
    AIRFLOW__CORE__AUTH_MANAGER: airflow.api_fastapi.auth.managers.simple.simple_auth_manager.SimpleAuthManager
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: admin:admin
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__FERNET_KEY: ${AIRFLOW_FERNET_KEY:?set it in .env}
    AIRFLOW__API__SECRET_KEY: ${AIRFLOW_SECRET_KEY:?set it in .env}
    AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_JWT_SECRET:?set it in .env}
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://airflow:${POSTGRES_PASSWORD:?set it in .env}@postgres/airflow
    SLACKWATER_HOME: /opt/airflow
    SLACKWATER_STORE_URL: postgresql://airflow:${POSTGRES_PASSWORD}@postgres/slackwater
  volumes:
    - ./dags:/opt/airflow/dags:ro
    - ./include/config:/opt/airflow/include/config:ro
    - logs:/opt/airflow/logs
  depends_on:
    migrate: {condition: service_completed_successfully}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./include/deploy/create-store.sql:/docker-entrypoint-initdb.d/create-store.sql:ro
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=airflow]
      interval: 5s
      retries: 12

  migrate:
    <<: *airflow
    command: db migrate
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  api-server:
    <<: *airflow
    command: api-server
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      test: [CMD, curl, --fail, "http://127.0.0.1:8080/api/v2/monitor/health"]
      interval: 15s
      start_period: 60s

  scheduler:
    <<: *airflow
    command: scheduler

  dag-processor:
    <<: *airflow
    command: dag-processor

  triggerer:
    <<: *airflow
    command: triggerer

volumes:
  postgres:
  logs:
