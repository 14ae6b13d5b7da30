# The reference application, on MySQL or PostgreSQL.
FROM node:26-slim AS build
WORKDIR /app
COPY package.json package-lock.json ./
# No dependency needs an install script, and `prepare` needs the source, which is copied later.
RUN npm ci --ignore-scripts
COPY . .
RUN npx nest build

FROM node:26-slim
WORKDIR /app
COPY --from=build /app/package.json ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/build build
RUN install -d -o node /data
USER node
ENV HOST=0.0.0.0 DATA_DIR=/data
EXPOSE 3000
CMD ["node", "build/src/main.js"]
