import { createHmac, randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { stripTypeScriptTypes } from 'node:module';
import { shopify } from '../../src/webhooks/providers/index.js';
import { SECRET } from '../support/app.js';
import { getListedTime, startListServer } from '../support/provider-lists.js';
import { startPollingApp } from './support.js';

const [, recipe] = /## Recipe: Shopify orders.*?```ts\n(.*?)```/s.exec(readFileSync('docs/reconciliation.md', 'utf8'));
// oxlint-disable-next-line typescript/no-implied-eval -- the test runs the code in the docs
const createShopifySource = new Function('shopify', `return ${stripTypeScriptTypes(recipe)}`)(shopify);

/** Lists `orders` as the REST Admin API does: filters on the first request only, then `page_info`. */
async function startShop(orders) {
  const shop = await startListServer(
    () => true,
    ({ pathname, searchParams }, headers) => {
      if (headers['x-shopify-access-token'] !== 'shop-token') return { status: 401 };
      const limit = Number(searchParams.get('limit') ?? 50);
      if (!/^\/admin\/api\/\d{4}-\d\d\/orders\.json$/.test(pathname) || limit > 250) return { status: 400 };
      const query = searchParams.has('page_info')
        ? JSON.parse(searchParams.get('page_info'))
        : Object.fromEntries(searchParams);
      const { created_at_min: min, created_at_max: max, status, offset = 0 } = query;
      const matching = orders.filter(
        (order) => order.created_at >= min && order.created_at <= max && (status === 'any' || !order.cancelled_at),
      );
      const next = new URLSearchParams({
        limit: String(limit),
        page_info: JSON.stringify({ ...query, offset: offset + limit }),
      });
      return {
        headers: offset + limit < matching.length ? { link: `<${shop.baseUrl}${pathname}?${next}>; rel="next"` } : {},
        body: { orders: matching.slice(offset, offset + limit) },
      };
    },
  );
  return shop;
}

test('the Shopify recipe in the docs runs orders/create once per order, and does not deduplicate other topics', async () => {
  const orders = [];
  const shop = await startShop(orders);
  const inbox = await startPollingApp(createShopifySource(SECRET, shop.baseUrl, 'shop-token', getListedTime(600)));
  const deliver = async (topic, order) => {
    const body = JSON.stringify(order);
    const headers = {
      'x-shopify-hmac-sha256': createHmac('sha256', SECRET).update(body).digest('base64'),
      'x-shopify-topic': topic,
      'x-shopify-webhook-id': randomUUID(),
    };
    expect(await inbox.post('/webhooks/source', body, headers)).toMatchObject({ status: 200 });
  };
  const createOrder = (id, ageSeconds = 120) => ({ id, created_at: getListedTime(ageSeconds).toISOString() });
  const expectedIds = Array.from({ length: 255 }, (_, index) => index + 1);
  orders.push(...expectedIds.map((id) => createOrder(id)), createOrder(1000, 900), createOrder(1001, 0));

  await deliver('orders/create', orders[0]);
  orders[0].cancelled_at = new Date().toISOString();
  expect(await inbox.reconcile()).toMatchObject([{ checked: 255, found: 254, error: undefined }]);
  await deliver('orders/create', orders[1]);
  await deliver('orders/updated', orders[1]);
  await deliver('orders/updated', orders[1]);

  const handled = Object.groupBy(await inbox.getHandledEvents(), ({ type }) => type);
  expect(handled['orders/create'].map(({ payload }) => payload.id).sort((left, right) => left - right)).toEqual(
    expectedIds,
  );
  expect(handled['orders/updated']).toHaveLength(2);

  shop.override = () => ({ status: 429 });
  expect(await inbox.reconcile()).toMatchObject([{ error: 'Shopify returned status 429.' }]);
});
