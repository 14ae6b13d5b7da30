// Each provider's own work on a request, without HTTP or a database: checking the signature and reading the events.
import { randomBytes } from 'node:crypto';
import { catalog } from '../src/webhooks/providers/catalog.js';
import { WebhookRequest } from '../src/webhooks/providers/core/request.js';
import type { Provider } from '../src/webhooks/providers/index.js';
import { composeRequest, signRequest } from '../src/webhooks/signing/signed-request.js';
import { getTimeMs } from './apps/work.js';
import type { Scenario } from './benchmark-harness.js';
import { formatRate, type ResultRow } from './comparisons.js';

const URL = 'https://example.com/webhooks/source';
const ROUND_MS = 150;

/** Each preset ignores the options that it does not have. */
const REQUIRED_OPTIONS = {
  publicUrl: URL,
  accessKey: 'key',
  webhookId: 'HOOK',
  bundleId: 'com.example.app',
  topicArn: 'arn:aws:sns:us-east-1:123456789012:orders',
  serviceAccountEmail: 'push@example.com',
  fetch: (): Promise<never> => Promise.reject(new Error('The benchmark downloads nothing.')),
};

function createSource(name: string): { provider: Provider; key: string } {
  const create = catalog[name] as (options: object) => Provider;
  // Hex digits are valid base64 and valid text too.
  const secret = randomBytes(32).toString('hex');
  const keys = create({}).definition.generateKeys?.();
  if (!keys) return { provider: create({ ...REQUIRED_OPTIONS, secret }), key: secret };
  const { publicKey, privateKey } = keys;
  const certificates = { 'https://api.sandbox.paypal.com/test': publicKey };
  const provider = create({ ...REQUIRED_OPTIONS, secret, publicKey, testPublicKey: publicKey, certificates });
  return { provider, key: privateKey };
}

/** Divides by the CPU time of all threads, which other processes affect less than they do the elapsed time. */
async function measureRequestsPerCpuSecond(name: string): Promise<number> {
  const { provider, key } = createSource(name);
  const { method, url, headers, body } = signRequest(provider, composeRequest(provider, URL, {}), {
    key,
    sentAt: new Date(),
  });
  const startedAt = getTimeMs();
  const usageAtStart = process.cpuUsage();
  let requestCount = 0;
  for (; getTimeMs() - startedAt < ROUND_MS; requestCount++) {
    const request = new WebhookRequest(method, url, headers, body);
    const result = await provider.authenticate(request, await provider.getSecrets(undefined));
    if (!result.valid || provider.read(request, undefined).length === 0)
      throw new Error(`${name} rejected its sample.`);
  }
  const { user, system } = process.cpuUsage(usageAtStart);
  return (requestCount / (user + system)) * 1e6;
}

export const measureVerification: Scenario = async (harness) => {
  const names = Object.keys(catalog);
  const rates = await harness.measureMedians(names, async (name) => ({
    rate: await measureRequestsPerCpuSecond(name),
  }));
  return names.map((name, index): ResultRow => [
    `Verifying and reading, by CPU time: ${name}`,
    '',
    formatRate(Number(rates[index]?.rate)),
    '',
  ]);
};
