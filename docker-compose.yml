# A whole lab on one machine:
#   docker compose up --build --wait
#   docker compose exec controller tracefleet submit /examples/quick.toml --wait
# The default passwords suit only ports that are published on loopback, as these are.
name: tracefleet

x-keys: &keys
  AWS_ACCESS_KEY_ID: tracefleet
  AWS_SECRET_ACCESS_KEY: ${TRACEFLEET_S3_SECRET:-tracefleet-local-secret}

x-environment: &environment
  <<: *keys
  TRACEFLEET_REDIS_URL: redis://:${TRACEFLEET_REDIS_PASSWORD:-tracefleet-local}@redis:6379/0
  TRACEFLEET_STORE_URL: s3://tracefleet/lab
  AWS_ENDPOINT_URL: http://seaweedfs:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

# Rare once a service is up, since a check is noise in a measured window.
x-checks: &checks
  interval: 10m
  timeout: 20s
  start_period: 2m
  start_interval: 2s

x-service: &service
  build: .
  init: true
  restart: unless-stopped
  environment: *environment
  depends_on:
    controller: { condition: service_healthy }

x-host: &host
  <<: *service
  command: [tracefleet-worker, host]
  environment:
    <<: *environment
    TRACEFLEET_HOST_CONFIG: /etc/tracefleet/compose-host.toml
  stop_grace_period: 90s
  healthcheck:
    <<: *checks
    test: [CMD, tracefleet-worker, health, host]

services:
  redis:
    image: redis:7.2-alpine
    restart: unless-stopped
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --maxmemory-policy
      - noeviction
      - --requirepass
      - ${TRACEFLEET_REDIS_PASSWORD:-tracefleet-local}
    environment:
      REDISCLI_AUTH: ${TRACEFLEET_REDIS_PASSWORD:-tracefleet-local}
    ports: ["127.0.0.1:${TRACEFLEET_REDIS_PORT:-16379}:6379"]
    volumes: [redis:/data]
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  seaweedfs:
    image: chrislusf/seaweedfs:4.47
    restart: unless-stopped
    # Only S3 leaves the container: the filer's port serves objects with no credentials.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
    environment: *keys
    ports: ["127.0.0.1:${TRACEFLEET_S3_PORT:-8333}:8333"]
    volumes: [seaweedfs:/data]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  controller:
    <<: *service
    command: [tracefleet, controller, --create-bucket, --listen, "0.0.0.0:8787"]
    depends_on:
      redis: { condition: service_healthy }
      seaweedfs: { condition: service_healthy }
    ports: ["127.0.0.1:${TRACEFLEET_DASHBOARD_PORT:-8787}:8787"]
    volumes: [./work:/work]
    healthcheck:
      <<: *checks
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8787/healthz")

  host-1:
    <<: *host
    hostname: host-1
    volumes: [host-1:/var/lib/tracefleet, window:/var/lib/tracefleet-window]

  host-2:
    <<: *host
    hostname: host-2
    volumes: [host-2:/var/lib/tracefleet, window:/var/lib/tracefleet-window]

  # docker compose up --scale parser=3
  parser:
    <<: *service
    command: [tracefleet-worker, parser, --lease-lock, /var/lib/tracefleet-window/lease.lock]
    volumes: [window:/var/lib/tracefleet-window]
    healthcheck:
      <<: *checks
      test: [CMD, tracefleet-worker, health, parser]

volumes:
  redis:
  seaweedfs:
  host-1:
  host-2:
  # The containers share one machine, and through this one measured window.
  window:
