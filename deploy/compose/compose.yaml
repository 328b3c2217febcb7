# Every Muster server, with a registry of three nodes. In this folder:
#
#   MUSTER_PASSWORD=... docker compose up --build
name: muster

x-server: &server
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # A server gives its requests 10 s to finish.
  stop_grace_period: 15s

x-credentials: &credentials
  MUSTER_USER: ${MUSTER_USER:-admin}
  MUSTER_PASSWORD: ${MUSTER_PASSWORD:?choose the administrator's password}

x-nodes: &nodes http://registry-1:8761,http://registry-2:8761,http://registry-3:8761

x-check: &check
  interval: 5s
  timeout: 3s
  start_period: 60s

x-registry: &registry
  <<: *server
  build: { context: ../.., dockerfile: deploy/Dockerfile, target: muster-registry }
  healthcheck:
    <<: *check
    test: curl -fsS http://localhost:8761/actuator/health/readiness

services:
  registry-1:
    <<: *registry
    environment: { <<: *credentials, MUSTER_PEERS: *nodes, MUSTER_ADVERTISE: "http://registry-1:8761" }
    volumes: ["registry-1:/var/lib/muster"]
    ports: ["127.0.0.1:8761:8761"]

  registry-2:
    <<: *registry
    environment: { <<: *credentials, MUSTER_PEERS: *nodes, MUSTER_ADVERTISE: "http://registry-2:8761" }
    volumes: ["registry-2:/var/lib/muster"]
    ports: ["127.0.0.1:8762:8761"]

  registry-3:
    <<: *registry
    environment: { <<: *credentials, MUSTER_PEERS: *nodes, MUSTER_ADVERTISE: "http://registry-3:8761" }
    volumes: ["registry-3:/var/lib/muster"]
    ports: ["127.0.0.1:8763:8761"]

  config:
    <<: *server
    build: { context: ../.., dockerfile: deploy/Dockerfile, target: muster-config }
    environment:
      <<: *credentials
      MUSTER_REGISTRY: *nodes
      # To serve a repository, put MUSTER_GIT_URI in its place.
      MUSTER_FOLDER_PATH: /srv/config
    volumes: ["config:/var/lib/muster", "./config:/srv/config:ro"]
    ports: ["127.0.0.1:8888:8888"]
    healthcheck:
      <<: *check
      test: curl -fsS http://localhost:8888/actuator/health/readiness

  turbine:
    <<: *server
    build: { context: ../.., dockerfile: deploy/Dockerfile, target: muster-turbine }
    environment: { <<: *credentials, MUSTER_REGISTRY: *nodes }
    ports: ["127.0.0.1:8989:8989"]
    healthcheck:
      <<: *check
      test: curl -fsS http://localhost:8989/actuator/health/readiness

  dashboard:
    <<: *server
    build: { context: ../.., dockerfile: deploy/Dockerfile, target: muster-dashboard }
    environment:
      <<: *credentials
      MUSTER_REGISTRY: *nodes
      MUSTER_CONFIG_SERVER: http://config:8888
      MUSTER_TURBINE: http://turbine:8989
    ports: ["127.0.0.1:7979:7979"]
    healthcheck:
      <<: *check
      test: curl -fsS http://localhost:7979/actuator/health/readiness

  gateway:
    <<: *server
    build: { context: ../.., dockerfile: deploy/Dockerfile, target: muster-gateway }
    environment:
      <<: *credentials
      MUSTER_REGISTRY: *nodes
      # Its routes are in config/muster-gateway.yml.
      MUSTER_CONFIG_SERVER: http://config:8888
      MUSTER_ADMIN_LISTEN: 0.0.0.0:8081
    depends_on:
      config: { condition: service_healthy }
    ports: ["8080:8080"]
    healthcheck:
      <<: *check
      test: curl -fsS http://localhost:8081/actuator/health/readiness

volumes:
  registry-1:
  registry-2:
  registry-3:
  config:
