# Three nodes on one PostgreSQL, behind nginx at http://127.0.0.1:8401. See docs/cluster.md.
#
#   export RUNBUS_TOKEN=$(openssl rand -hex 32) POSTGRES_PASSWORD=$(openssl rand -hex 32)
#   docker compose up --build
services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: runbus
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to letters and digits}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that sets the database up listens on its socket alone.
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "runbus"]
      interval: 2s
      retries: 30
    restart: unless-stopped

  hub:
    build: .
    command: ["serve", "--demo"]
    environment:
      RUNBUS_STORE: postgres://runbus:${POSTGRES_PASSWORD}@postgres/runbus
      RUNBUS_TOKEN: ${RUNBUS_TOKEN:?set it to the admin token}
    read_only: true
    cap_drop: [ALL]
    deploy:
      replicas: 3
    depends_on:
      postgres:
        condition: service_healthy
    stop_grace_period: 50s
    restart: unless-stopped

  balancer:
    image: nginx:1.28
    ports:
      - 127.0.0.1:8401:8401
    configs:
      - source: balancer
        target: /etc/nginx/nginx.conf
    depends_on:
      - hub
    restart: unless-stopped

configs:
  balancer:
    content: |
      worker_processes auto;
      worker_rlimit_nofile 65536;
      events {
          worker_connections 32768;  # a viewer holds two
      }
      http {
          access_log off;  # an EventSource has its ticket in the URL
          resolver 127.0.0.11 valid=1s;
          upstream hub {
              zone hub 64k;
              # A node that refuses is passed over for that request alone. If it were set aside for a
              # while, a quick rolling restart would leave none.
              server hub:8401 resolve max_fails=0;
          }
          server {
              listen 8401;
              location / {
                  proxy_pass http://hub;
                  proxy_http_version 1.1;
                  proxy_set_header Host $$http_host;
                  proxy_set_header X-Forwarded-For $$proxy_add_x_forwarded_for;
                  proxy_set_header Upgrade $$http_upgrade;
                  proxy_set_header Connection $$http_connection;
                  proxy_buffering off;
                  proxy_request_buffering off;
                  proxy_connect_timeout 2s;
                  proxy_read_timeout 1h;
                  client_max_body_size 0;
              }
          }
      }

volumes:
  postgres:
