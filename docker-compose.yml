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
  TRACEFLEET_REDIS_URL: redis://redis:6379/0
  TRACEFLEET_REDIS_PASSWORD: &password ${TRACEFLEET_REDIS_PASSWORD:-tracefleet-local}
  TRACEFLEET_STORE_URL: s3://tracefleet/lab
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

# A check is noise in a measured window, so after one that passed the next first sleeps ten minutes.
# (`start_interval` would do that, but needs Engine 25.) /dev/shm is empty at each start.
x-rarely: &rarely rmdir /dev/shm/healthy 2>/dev/null && sleep 600; "$$@" && mkdir /dev/shm/healthy

x-fetch: &fetch import sys, urllib.request; urllib.request.urlopen(sys.argv[1], timeout=20)

x-checks: &checks
  interval: 1s
  timeout: 11m
  start_period: 2m

x-service: &service
  image: ${COMPOSE_PROJECT_NAME:-tracefleet}-lab
  pull_policy: never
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
  # Docker forbids set_mempolicy, and so `numa_nodes`, without it.
  cap_add: [SYS_NICE]
  stop_grace_period: 90s
  healthcheck:
    <<: *checks
    test: [CMD, sh, -c, *rarely, check, tracefleet-worker, health, host]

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
      - *password
    environment:
      REDISCLI_AUTH: *password
    ports: ["127.0.0.1:${TRACEFLEET_REDIS_PORT:-16379}:6379"]
    volumes: [redis:/data]
    healthcheck:
      <<: *checks
      test: [CMD, sh, -c, *rarely, check, sh, -c, redis-cli ping | grep -q PONG]

  seaweedfs:
    image: chrislusf/seaweedfs:4.47
    restart: unless-stopped
    # Its other ports take no credentials. All stay on loopback but gRPC, which -s3.ip.bind opens
    # along with S3. So only the gateway shares its network.
    networks: [store]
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
      - -volume.preStopSeconds=0
    environment: *keys
    stop_grace_period: 60s
    volumes: [seaweedfs:/data]
    healthcheck:
      <<: *checks
      test: [CMD, sh, -c, *rarely, check, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  # The gateway: it passes on SeaweedFS's S3 port and nothing else.
  s3:
    <<: *service
    command: [socat, "TCP-LISTEN:8333,fork,reuseaddr,nodelay,keepalive,backlog=256", "TCP:seaweedfs:8333,nodelay"]
    user: nobody
    environment: {}
    networks: [default, store]
    depends_on:
      seaweedfs: { condition: service_healthy }
    ports: ["127.0.0.1:${TRACEFLEET_S3_PORT:-8333}:8333"]
    healthcheck:
      <<: *checks
      test: [CMD, sh, -c, *rarely, check, python, -c, *fetch, "http://127.0.0.1:8333/healthz"]

  controller:
    <<: *service
    build: .
    command: [tracefleet, controller, --create-bucket, --listen, "0.0.0.0:8787"]
    environment:
      <<: *environment
      TRACEFLEET_WEBHOOK_URL: ${TRACEFLEET_WEBHOOK_URL:-}
      TRACEFLEET_WEBHOOK_EVENTS: ${TRACEFLEET_WEBHOOK_EVENTS:-all}
    depends_on:
      redis: { condition: service_healthy }
      s3: { condition: service_healthy }
    ports: ["127.0.0.1:${TRACEFLEET_DASHBOARD_PORT:-8787}:8787"]
    volumes:
      - type: bind
        source: ${TRACEFLEET_WORK:-./work}
        target: /work
        # Docker would make it as root.
        bind: { create_host_path: false }
    healthcheck:
      <<: *checks
      test: [CMD, sh, -c, *rarely, check, python, -c, *fetch, "http://127.0.0.1:8787/healthz"]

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
      test: [CMD, sh, -c, *rarely, check, tracefleet-worker, health, parser]

networks:
  store:
    internal: true

volumes:
  redis:
  seaweedfs:
  host-1:
  host-2:
  # The containers share one machine, and through this one measured window.
  window:
