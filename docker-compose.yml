# The reference application on MySQL and Redis, for local use. Only the app has a port, and only on loopback.
services:
  app:
    build: .
    init: true
    ports: ['127.0.0.1:3000:3000']
    environment:
      DATABASE_URL: mysql://payments:${MYSQL_PASSWORD:-payments}@mysql:3306/payments
      REDIS_URL: redis://redis:6379
      # Left empty, each is made at the first start and printed.
      WEBHOOK_SECRET: ${WEBHOOK_SECRET:-}
      ADMIN_TOKEN: ${ADMIN_TOKEN:-}
    volumes: ['app:/data']
    # Longer than the 20 seconds that running handlers get to finish.
    stop_grace_period: 30s
    depends_on:
      mysql: { condition: service_healthy }
      redis: { condition: service_started }

  mysql:
    image: mysql:8.4
    environment:
      MYSQL_DATABASE: payments
      MYSQL_USER: payments
      MYSQL_PASSWORD: ${MYSQL_PASSWORD:-payments}
      MYSQL_RANDOM_ROOT_PASSWORD: 'yes'
    volumes: ['mysql:/var/lib/mysql']
    healthcheck:
      # Over TCP, which the server that sets up the data does not listen on.
      test: ['CMD', 'mysqladmin', 'ping', '--host=127.0.0.1']
      interval: 2s
      retries: 60

  # No volume: Redis holds nothing that the database does not.
  redis:
    image: redis:7-alpine

volumes:
  app:
  mysql:
