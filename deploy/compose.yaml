# One host. Temporal itself is not published: whoever reaches it can decide any review.
name: stepwell

x-settings: &settings
  TEMPORAL_ADDRESS: temporal:7233
  TEMPORAL_NAMESPACE: default
  STEPWELL_TASK_QUEUE: ${STEPWELL_TASK_QUEUE:-stepwell}
  STEPWELL_DATABASE_URL: postgresql://stepwell:${POSTGRES_PASSWORD:?see env.example}@postgres:5432/stepwell
  STEPWELL_ENCRYPTION_KEYS: ${STEPWELL_ENCRYPTION_KEYS:-}

x-stepwell: &stepwell
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true  # As process 1, a command that is still starting would ignore SIGTERM.
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-after-setup: &after-setup
  migrate: {condition: service_completed_successfully}
  namespace: {condition: service_completed_successfully}

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_USER: stepwell
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=stepwell]
      interval: 3s
      retries: 40

  temporal-schema:
    image: temporalio/admin-tools:1.31.0
    entrypoint: [sh, /temporal-schema.sh]
    environment:
      SQL_PASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - ./temporal-schema.sh:/temporal-schema.sh:ro
    depends_on:
      postgres: {condition: service_healthy}

  temporal:
    image: temporalio/server:1.31.0
    restart: unless-stopped
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: stepwell
      POSTGRES_PWD: ${POSTGRES_PASSWORD}
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /temporal-settings.yaml
    volumes:
      - ./temporal-settings.yaml:/temporal-settings.yaml:ro
    depends_on:
      temporal-schema: {condition: service_completed_successfully}

  namespace:
    image: temporalio/admin-tools:1.31.0
    entrypoint: [sh, -c]
    command:
      - |
        for attempt in $$(seq 60); do
          temporal operator namespace describe --namespace default && exit 0
          temporal operator namespace create --namespace default --retention 720h
          sleep 2
        done
        exit 1
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    depends_on: [temporal]

  temporal-ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_DISABLE_WRITE_ACTIONS: "true"  # It has no sign-in, and a signal can approve.
      # The browser calls the codec, with the console's cookie. With no keys there is no codec.
      TEMPORAL_CODEC_ENDPOINT: ${STEPWELL_ENCRYPTION_KEYS:+${STEPWELL_CONSOLE_URL:-http://127.0.0.1:8400}/codec}
      TEMPORAL_CODEC_INCLUDE_CREDENTIALS: "true"
    ports: ["127.0.0.1:8233:8080"]
    depends_on: [temporal]

  migrate:
    <<: *stepwell
    command: [db, upgrade]
    environment: *settings
    depends_on:
      postgres: {condition: service_healthy}

  worker:
    <<: *stepwell
    command: [worker, "${AGENTS:-stepwell.examples.refund:agent}", --log-json, --health-port, "8401"]
    restart: unless-stopped
    deploy: {replicas: 2}
    stop_grace_period: 90s  # 30 s for calls in flight, as long again for late writes, and time to flush.
    env_file:  # Any provider's key, and whatever your tools read. What is set below wins.
      - {path: .env, required: false}
    environment:
      <<: *settings
      STEPWELL_MODEL: ${STEPWELL_MODEL:-}
      OPENAI_API_KEY: ${OPENAI_API_KEY:-}
      OPENAI_BASE_URL: ${OPENAI_BASE_URL:-}
      STEPWELL_WEBHOOK_SECRET: ${STEPWELL_WEBHOOK_SECRET:-}
      OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: ${OTEL_EXPORTER_OTLP_TRACES_ENDPOINT:-${OTEL_EXPORTER_OTLP_ENDPOINT:-http://jaeger:4318}/v1/traces}
      STEPWELL_CONSOLE_SECRET: ""  # Tools have no use for what signs people in.
      STEPWELL_CONSOLE_JWT_KEY: ""
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8401/readyz')"]
      interval: 10s
      start_period: 30s
    depends_on: *after-setup

  console:
    <<: *stepwell
    command: [console]
    restart: unless-stopped
    environment:  # By name, with no env_file: it faces the network, and needs no model's or tool's key.
      <<: *settings
      STEPWELL_CONSOLE_HOST: 0.0.0.0
      STEPWELL_CONSOLE_PORT: "8400"
      STEPWELL_CONSOLE_URL: ${STEPWELL_CONSOLE_URL:-http://127.0.0.1:8400}
      STEPWELL_CONSOLE_TEMPORAL_UI_URL: ${STEPWELL_CONSOLE_TEMPORAL_UI_URL:-http://127.0.0.1:8233}
      STEPWELL_CONSOLE_SECRET: ${STEPWELL_CONSOLE_SECRET:?see env.example}
      STEPWELL_CONSOLE_JWKS_URL: ${STEPWELL_CONSOLE_JWKS_URL:-}
      STEPWELL_CONSOLE_JWT_ISSUER: ${STEPWELL_CONSOLE_JWT_ISSUER:-}
      STEPWELL_CONSOLE_JWT_AUDIENCE: ${STEPWELL_CONSOLE_JWT_AUDIENCE:-}
      STEPWELL_CONSOLE_JWT_KEY: ${STEPWELL_CONSOLE_JWT_KEY:-}
      STEPWELL_CONSOLE_JWT_ALGORITHMS: ${STEPWELL_CONSOLE_JWT_ALGORITHMS:-}
      STEPWELL_CONSOLE_ID_CLAIM: ${STEPWELL_CONSOLE_ID_CLAIM:-}
      STEPWELL_CONSOLE_ROLES_CLAIM: ${STEPWELL_CONSOLE_ROLES_CLAIM:-}
      STEPWELL_CONSOLE_TENANT_CLAIM: ${STEPWELL_CONSOLE_TENANT_CLAIM:-}
      STEPWELL_CONSOLE_ATTRIBUTE_CLAIMS: ${STEPWELL_CONSOLE_ATTRIBUTE_CLAIMS:-}
      STEPWELL_CONSOLE_PROXY_HEADER: ${STEPWELL_CONSOLE_PROXY_HEADER:-}
      STEPWELL_CONSOLE_REVIEWER_ROLE: ${STEPWELL_CONSOLE_REVIEWER_ROLE:-}
      STEPWELL_CONSOLE_AUDITOR_ROLE: ${STEPWELL_CONSOLE_AUDITOR_ROLE:-}
      STEPWELL_CONSOLE_SERVICE_ROLE: ${STEPWELL_CONSOLE_SERVICE_ROLE:-}
      STEPWELL_CONSOLE_OPERATOR_ROLE: ${STEPWELL_CONSOLE_OPERATOR_ROLE:-}
    ports: ["127.0.0.1:8400:8400"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8400/health')"]
      interval: 10s
      start_period: 30s
    depends_on: *after-setup

  jaeger:
    image: jaegertracing/all-in-one:1.76.0
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686"]

volumes:
  postgres:
