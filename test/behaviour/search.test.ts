import * as fc from 'fast-check';
import { WebhooksService } from '../../src/webhooks/index.js';
import { createAdminClient, TOKEN } from '../support/admin.js';
import { backend, startApp, type TestApp } from '../support/app.js';
import { ActivityService } from '../../src/webhooks/telemetry/activity.service.js';
import { TelemetryService } from '../../src/webhooks/telemetry/telemetry.service.js';

const START = Date.UTC(2026, 0, 1);
const STATUSES = ['pending', 'processing', 'succeeded', 'unhandled', 'dead', 'discarded'];
const toSqlLiteral = (ms: number) =>
  `'${new Date(ms).toISOString().slice(0, -1).replace('T', ' ')}${backend === 'postgres' ? '+00' : ''}'`;

const fields = {
  source: fc.constantFrom('a', 'b'),
  tenant: fc.constantFrom('t1', 't2', 'T1'),
  type: fc.constantFrom('x.one', 'x.two', 'y'),
  orderingKey: fc.constantFrom('k1', 'k2', 'e5'),
};
// Few distinct timestamps, so that pages end between equal ones. Row ids are not in timestamp order.
const time = fc.integer({ min: START, max: START + 40 });
const row = fc.record({ ...fields, status: fc.constantFrom(...STATUSES), at: time, variant: fc.nat(2) });
const stored = (await fc.sample(row, { seed: 1, numRuns: 1300 })).map((sample, index) => ({
  ...sample,
  id: index + 1,
}));

let app: TestApp;
let service: WebhooksService;

beforeAll(async () => {
  app = await startApp({ options: { worker: false, admin: { token: TOKEN } } });
  service = app.app.get(WebhooksService);
  const values = stored.map(({ id, source, tenant, type, orderingKey, status, at, variant }) => {
    const isTimed = status === 'processing' || (status === 'pending' && variant > 0);
    const cleared = ['succeeded', 'unhandled', 'discarded'].includes(status) ? variant : 0;
    const due = isTimed ? toSqlLiteral(variant === 1 ? at : START + ((id * 7919) % 1000)) : 'NULL';
    return `(${id}, '${source}', '${tenant}', 'e${id}', '', '${type}', '${orderingKey}', '${status}', ${toSqlLiteral(at)}, ${due}, ${cleared})`;
  });
  await app.query(`INSERT INTO webhook_events
    (id, source, tenant, event_id, id_scope, type, ordering_key, status, received_at, due_at, cleared) VALUES ${values.join()}`);
});

const date = time.map((ms) => new Date(ms));
const filters = fc.record(
  {
    ...fields,
    type: fc.constantFrom('x.one', 'y', 'x.*'),
    search: fc.constant('e5'),
    status: fc.uniqueArray(fc.constantFrom(...STATUSES), { minLength: 1, maxLength: 2 }),
    from: date,
    to: date,
  },
  { requiredKeys: [] },
);
const sparseFilters = fc
  .tuple(filters, fc.nat(255))
  .map(([filter, mask]) => Object.fromEntries(Object.entries(filter).filter((_, bit) => mask & (1 << bit))));

const createMatcher = (filter) => (event) =>
  ['source', 'tenant', 'orderingKey'].every((name) => !filter[name] || filter[name] === event[name]) &&
  (!filter.type || event.type.startsWith(filter.type.replace('*', ''))) &&
  (!filter.search || [event.orderingKey, `e${event.id}`].includes(filter.search)) &&
  (filter.status?.includes(event.status) ?? true) &&
  !(event.at < filter.from) &&
  !(event.at >= filter.to);

test('the pages of any filter contain each matching event once and in order, for any limit and budgetMs', async () => {
  const paging = fc.record({
    limit: fc.integer({ min: 20, max: 500 }),
    order: fc.constantFrom('newest', 'oldest'),
    budgetMs: fc.constantFrom(0, undefined),
  });
  const property = fc.property(sparseFilters, paging, async (filter, options) => {
    const expected = stored
      .filter(createMatcher(filter))
      .sort((left, right) => left.at - right.at || left.id - right.id);
    if (options.order === 'newest') expected.reverse();
    const ids = [];
    let cursor: string | undefined;
    do {
      const page = await service.list({ ...filter, ...options, cursor });
      if (page.next && !page.searchedTo) expect(page.events).toHaveLength(options.limit);
      ids.push(...page.events.map(({ id }) => id));
      cursor = page.next;
    } while (cursor);
    expect(ids).toEqual(expected.map(({ id }) => id));

    let count = 0;
    do {
      const step = await service.count(filter, { cursor, budgetMs: options.budgetMs });
      count += step.count;
      cursor = step.next;
    } while (cursor);
    expect(count).toBe(expected.length);
  });
  await fc.assert(property, { seed: 2, numRuns: 60 });
});

test('stats count each status, and report which counts were capped', async () => {
  const counts = Object.fromEntries(
    STATUSES.map((name) => [name, stored.filter(({ status }) => status === name).length]),
  );
  expect(await service.stats()).toMatchObject({ counts, capped: [] });
  const countUpTo = Math.min(...Object.values(counts));
  const capped = STATUSES.filter((status) => counts[status] > countUpTo);
  expect(capped).not.toEqual([]);
  expect(await service.stats({ countUpTo })).toMatchObject({
    counts: Object.fromEntries(STATUSES.map((status) => [status, countUpTo])),
    capped,
  });
});

test('oldestWaitingMs is the age of the oldest waiting event, and ignores older finished ones', async () => {
  const otherApp = await startApp({ options: { worker: false } });
  const hoursByStatus = { succeeded: 9, dead: 7, pending: 5, processing: 3 };
  const values = Object.entries(hoursByStatus).map(
    ([status, hours]) =>
      `('a', '', '${status}', '', 't', '${status}', ${toSqlLiteral(Date.now() - hours * 3_600_000)})`,
  );
  await otherApp.query(
    `INSERT INTO webhook_events (source, tenant, event_id, id_scope, type, status, received_at) VALUES ${values.join()}`,
  );
  const { oldestWaitingMs } = await otherApp.app.get(WebhooksService).stats();
  expect(oldestWaitingMs / 3_600_000).toBeCloseTo(hoursByStatus.pending, 0);
});

test('the chart sums the recorded activity, and the list of rejections is bounded', async () => {
  const call = createAdminClient(app);
  const activity = app.app.get(ActivityService);
  const telemetry = app.app.get(TelemetryService);
  for (let flush = 0; flush < 2; flush++) {
    telemetry.recordReceived('a', 2, 1);
    telemetry.recordReceived('b', 3, 0);
    for (let index = 0; index < 210; index++)
      telemetry.recordRejection(`source-${index}`, 'signature', `flush ${flush}\0`);
    await activity.flush();
    await activity.sampleBacklog();
  }
  const backlogCount = stored.filter(({ status }) => status === 'pending' || status === 'processing').length;
  for (const range of ['1h', '6h', '24h', '7d']) {
    const { points } = (await call(`GET activity?range=${range}`)).json;
    const sumMetric = (metric: string) => points.reduce((total, point) => total + point[metric], 0);
    expect([sumMetric('received'), sumMetric('duplicate'), sumMetric('refused')]).toEqual([10, 2, 420]);
    expect(Math.max(...points.map((point) => point.waiting))).toBe(backlogCount);
  }
  const { refusals } = (await call('GET refusals')).json;
  expect(refusals).toHaveLength(200);
  expect(refusals.find(({ source }) => source === 'source-209')).toMatchObject({ detail: 'flush 1\\u0000', count: 2 });
});
