import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Test } from '@nestjs/testing';
import { TypeOrmModule } from '@nestjs/typeorm';
import * as fc from 'fast-check';
import { WebhooksModule } from '../../src/webhooks/index.js';
import { defineProvider, hmac, stripe, twilio } from '../../src/webhooks/providers/index.js';
import { webhookTester } from '../../src/webhooks/testing/index.js';
import { registerCleanup, logger, SECRET } from '../support/app.js';

const verifyOnlyProvider = defineProvider(() => ({
  name: 'own',
  signatureHeaders: [],
  verify: () => ({ valid: true }),
}));
const secret = ({ tenant }) => (tenant === 'a/b' ? SECRET : undefined);

/** Returns a tester for an app that is not initialized and does not listen. */
async function createTester(platform, options = {}) {
  const sources = {
    payments: hmac({ secret: SECRET }),
    stripe: stripe({ secret: SECRET }),
    sms: twilio({ secret, publicUrl: 'https://hooks.example.com/sms/{tenant}?v=2' }),
    own: verifyOnlyProvider({ secret: SECRET }),
  };
  const module = await Test.createTestingModule({
    imports: [
      TypeOrmModule.forRoot({ type: 'better-sqlite3', database: ':memory:' }),
      WebhooksModule.forRoot({ sources, routes: { stripe: '/old/stripe' }, ...options }),
    ],
  }).compile();
  const adapter = platform === 'fastify' ? [new FastifyAdapter()] : [];
  const app = module.createNestApplication(...adapter, { logger });
  app.setGlobalPrefix('api', { exclude: ['old/stripe'] });
  registerCleanup(() => app.close());
  return webhookTester(app, { timeoutMs: 60_000 });
}

test.each(['express', 'fastify'])('on %s it finds the route of each source, and signs its public URL', async (name) => {
  const webhooks = await createTester(name);
  expect(await webhooks.send('payments')).toMatchObject({ status: 200, text: '{"received":true}' });
  expect(await webhooks.send('stripe')).toMatchObject({ status: 200 });
  expect(await webhooks.send('stripe', {}, { sentAt: new Date(Date.now() - 600_000) })).toMatchObject({ status: 401 });
  expect(await webhooks.send('sms', undefined, { tenant: 'a/b' })).toMatchObject({ status: 200 });
  expect(await webhooks.drain()).toMatchObject([{ source: 'payments' }, { source: 'stripe' }, { tenant: 'a/b' }]);
});

test.each(['express', 'fastify'])('on %s any tenant survives a round trip through its URL', async (name) => {
  const webhooks = await createTester(name, { sources: { shops: hmac({ secret: () => SECRET }) }, routes: {} });
  const tenants = fc.oneof(fc.string({ minLength: 1 }), fc.string({ unit: 'grapheme', minLength: 1, maxLength: 3 }));
  const property = fc.property(tenants, async (tenant) => {
    // HTTP clients normalize "." and "..". For a tenant that ends in a space, the outcome has its index key.
    fc.pre(!/^\.\.?$| $/.test(tenant));
    await webhooks.send('shops', undefined, { tenant });
    expect(await webhooks.drain()).toMatchObject([{ tenant }]);
  });
  await fc.assert(property, { seed: 5, numRuns: 60 });
});

test('misuse is rejected with the fix', async () => {
  const webhooks = await createTester('express', { worker: false });
  await expect(webhooks.send('pay')).rejects.toThrow(/no source "pay". The sources are: payments, stripe/);
  await expect(webhooks.send('payments', {}, { wrong: true })).rejects.toThrow(/no option "wrong".*wrongSignature/);
  await expect(webhooks.send('sms')).rejects.toThrow(/needs { tenant }/);
  await expect(webhooks.send('sms', {}, { tenant: 'other' })).rejects.toThrow(/no secret for the tenant "other"/);
  await expect(webhooks.send('stripe', {}, { tenant: 'a' })).rejects.toThrow(/no tenant in its URL/);
  await expect(webhooks.send('own')).rejects.toThrow(/no sign function/);
  await expect(webhooks.send('own', {}, { type: 't' })).rejects.toThrow(/no compose function/);
  await expect(webhooks.drain()).rejects.toThrow(/worker: false/);

  const { NODE_ENV } = process.env;
  registerCleanup(() => (process.env.NODE_ENV = NODE_ENV));
  process.env.NODE_ENV = 'production';
  await expect(webhooks.reset()).rejects.toThrow(/NODE_ENV is production/);
});
