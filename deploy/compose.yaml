# Two stateless servers on one ClickHouse, behind a proxy that has TLS. See docs/deployment.md.
name: backtrail

services:
  backtrail:
    build:
      context: ..
      dockerfile: deploy/Containerfile
    command: [serve, --host, 0.0.0.0, --allow-host, "${DOMAIN:?set DOMAIN in deploy/.env}"]
    environment:
      BACKTRAIL_STORE: clickhouse://backtrail:${CLICKHOUSE_PASSWORD:?}@clickhouse:8123/backtrail
      BACKTRAIL_INGEST_TOKEN: ${BACKTRAIL_INGEST_TOKEN:?}
      BACKTRAIL_READ_TOKEN: ${BACKTRAIL_READ_TOKEN:?}
      BACKTRAIL_REDACT_KEY: ${BACKTRAIL_REDACT_KEY:?}
      BACKTRAIL_AUTO_PRUNE: ${BACKTRAIL_AUTO_PRUNE:-false}
    deploy:
      replicas: 2
    depends_on:
      clickhouse:
        condition: service_healthy
    init: true
    restart: unless-stopped

  clickhouse:
    image: clickhouse/clickhouse-server:${CLICKHOUSE_VERSION:-latest}
    environment:
      CLICKHOUSE_DB: backtrail
      CLICKHOUSE_USER: backtrail
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?}
    configs:
      - source: backups
        target: /etc/clickhouse-server/config.d/backups.xml
    volumes:
      - clickhouse:/var/lib/clickhouse
    ulimits:
      nofile: 262144
    healthcheck:
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:8123/ping"]
      interval: 5s
      retries: 24
    restart: unless-stopped

  proxy:
    image: caddy:2
    environment:
      DOMAIN: ${DOMAIN:?}
    ports: ["80:80", "443:443"]
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - certificates:/data
    restart: unless-stopped

configs:
  backups:
    content: |
      <clickhouse><backups><allowed_path>/var/lib/clickhouse/backups/</allowed_path></backups></clickhouse>

volumes:
  clickhouse:
  certificates:
