# First say where the model is:             export LOOPBREAK_UPSTREAM=https://api.openai.com/v1
# An agent with loopbreak as its sidecar:   OPENAI_API_KEY=... docker compose up --build
# Three replicas, Redis and nginx:          docker compose --profile replicas up --build nginx
name: loopbreak

x-proxy: &proxy
  build: .
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 35s # Longer than timeouts.shutdown, so that open streams can finish.
  extra_hosts: ["host.docker.internal:host-gateway"] # For a model server on the host.

x-settings: &settings
  # Only the variables that are named here reach the proxy from your shell.
  # An empty variable counts as not set, so a settings file that you mount can give these instead.
  LOOPBREAK_UPSTREAM: ${LOOPBREAK_UPSTREAM:-}
  LOOPBREAK_MODE: ${LOOPBREAK_MODE:-}
  LOOPBREAK_REQUEST_LOG: ${LOOPBREAK_REQUEST_LOG:-}
  LOOPBREAK_ALLOWED_HOSTS: ${LOOPBREAK_ALLOWED_HOSTS:-}
  LOOPBREAK_ADMIN_TOKEN: ${LOOPBREAK_ADMIN_TOKEN:-}
  LOOPBREAK_CLIENT_TOKENS: ${LOOPBREAK_CLIENT_TOKENS:-}
  LOOPBREAK_UPSTREAM_API_KEY: ${LOOPBREAK_UPSTREAM_API_KEY:-}
  LOOPBREAK_OTEL: ${LOOPBREAK_OTEL:-}
  OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-http://localhost:4318}
  # The ports are published on loopback, which the proxy cannot see. With this it checks Host all the same.
  DEFAULT_LOOPBREAK_ALLOWED_HOSTS: localhost

x-replica: &replica
  <<: *proxy
  profiles: [replicas]
  environment:
    <<: *settings
    LOOPBREAK_STORE: redis://redis:6379/0
  depends_on:
    redis: { condition: service_healthy }

services:
  loopbreak:
    <<: *proxy
    environment: *settings
    ports: ["127.0.0.1:8787:8787"]
    volumes: ["store:/var/lib/loopbreak"]

  agent:
    build: deploy/agent
    environment:
      # By name: an agent that shared the proxy's network namespace would be cut off when the proxy restarts.
      OPENAI_BASE_URL: http://loopbreak:8787/v1
      OPENAI_API_KEY: ${OPENAI_API_KEY:-none}
      MODEL: ${MODEL:-gpt-4.1-mini}
    command: ["${TASK:-Read the program in this folder and say what it does.}"]
    depends_on:
      loopbreak: { condition: service_healthy }

  replica-1: *replica
  replica-2: *replica
  replica-3: *replica

  redis:
    image: redis:7-alpine
    profiles: [replicas]
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    restart: unless-stopped
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  nginx:
    image: nginx:stable-alpine
    profiles: [replicas]
    restart: unless-stopped
    stop_grace_period: 35s
    ports: ["127.0.0.1:8788:8080"]
    volumes: ["./deploy/nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    # nginx looks up the replicas' addresses once, so it restarts when compose replaces one.
    depends_on:
      replica-1: { condition: service_healthy, restart: true }
      replica-2: { condition: service_healthy, restart: true }
      replica-3: { condition: service_healthy, restart: true }

volumes:
  store:
  redis:
