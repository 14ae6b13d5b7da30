import { createHmac } from 'node:crypto';
import { WebhooksService } from '../../src/webhooks/index.js';
import { stripe } from '../../src/webhooks/providers/index.js';
import { createHandler, startApp } from '../support/app.js';

async function startStripeApp(options: object, database?: string) {
  const providers = [createHandler('credit', '*', () => undefined)];
  const app = await startApp({ database, providers, options: { sources: { stripe: stripe(options) } } });
  const deliver = async (id: string, livemode: boolean, secret = 'whsec_live') => {
    const [body, timestamp] = [
      JSON.stringify({ id, type: 'charge.succeeded', livemode }),
      Math.floor(Date.now() / 1000),
    ];
    const signature = createHmac('sha256', secret).update(`${timestamp}.${body}`).digest('hex');
    expect(
      (await app.post('/webhooks/stripe', body, { 'stripe-signature': `t=${timestamp},v1=${signature}` })).status,
    ).toBe(200);
  };
  const getDiscardedIds = async () =>
    (await app.waitUntilProcessed()).filter(({ status }) => status !== 'succeeded').map((row) => row.event_id);
  return { ...app, deliver, getDiscardedIds };
}

test('once a secret has signed a live event, its test events are discarded, also when polled or after a restart', async () => {
  const first = await startStripeApp({ secret: ['whsec_live', 'whsec_test'] });
  await first.deliver('before', false);
  await first.deliver('live', true);
  await first.deliver('after', false);
  await first.deliver('other-secret', false, 'whsec_test');
  expect(await first.getDiscardedIds()).toEqual(['after']);
  expect((await first.readRows())[2]).toMatchObject({
    status: 'discarded',
    last_error: expect.stringContaining('livemode'),
  });
  await first.close();

  const fetch = async function* () {
    yield { id: 'polled', type: 'charge.succeeded', payload: { id: 'polled', livemode: false } };
  };
  const second = await startStripeApp({ secret: 'whsec_live', reconcile: { fetch } }, first.database);
  await second.app.get(WebhooksService).reconcile();
  await second.deliver('restarted', false);
  expect(await second.getDiscardedIds()).toEqual(['after', 'polled', 'restarted']);
});

test.each([
  [true, ['before', 'after']],
  [false, []],
])('livemode: %s overrides the default', async (livemode, expected) => {
  const app = await startStripeApp({ secret: 'whsec_live', livemode });
  for (const id of ['before', 'live', 'after']) await app.deliver(id, id === 'live');
  expect(await app.getDiscardedIds()).toEqual(expected);
});
