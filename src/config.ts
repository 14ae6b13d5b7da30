import { randomBytes } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

export interface Secret {
  value: string;
  /** Generated for local use, so it may be printed. */
  isLocal: boolean;
}

export interface Config {
  host: string;
  port: number;
  webhookSecret: Secret;
  adminToken: Secret;
  /** `mysql://`, `mariadb://`, `postgres://`, or `sqlite:` and a path. */
  databaseUrl: string;
  redisUrl: string | undefined;
  /** The payment provider's list of events, for reconciliation. */
  paymentsApi: { url: string; key: string | undefined } | undefined;
}

/**
 * A secret that is not configured is generated once and saved, so that a printed command still works after a restart.
 */
function loadOrCreateSecret(configuredValue: string | undefined, dataDir: string, name: string): Secret {
  if (configuredValue) return { value: configuredValue, isLocal: false };
  const path = join(dataDir, name);
  mkdirSync(dataDir, { recursive: true });
  if (!existsSync(path)) writeFileSync(path, randomBytes(32).toString('hex'), { mode: 0o600 });
  return { value: readFileSync(path, 'utf8').trim(), isLocal: true };
}

export function readConfig(env: NodeJS.ProcessEnv): Config {
  const dataDir = env.DATA_DIR || '.data';
  const port = Number(env.PORT || 3000);
  if (!Number.isInteger(port) || port < 0 || port > 65_535) throw new Error('PORT must be an integer from 0 to 65535.');
  return {
    // The order and wallet routes have no authentication, so the default is loopback.
    host: env.HOST || '127.0.0.1',
    port,
    webhookSecret: loadOrCreateSecret(env.WEBHOOK_SECRET, dataDir, 'webhook-secret'),
    adminToken: loadOrCreateSecret(env.ADMIN_TOKEN, dataDir, 'admin-token'),
    databaseUrl: env.DATABASE_URL || `sqlite:${join(dataDir, 'payments.sqlite')}`,
    redisUrl: env.REDIS_URL || undefined,
    paymentsApi: env.PAYMENTS_API_URL ? { url: env.PAYMENTS_API_URL, key: env.PAYMENTS_API_KEY } : undefined,
  };
}
