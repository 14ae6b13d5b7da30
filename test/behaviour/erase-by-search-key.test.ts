import { randomBytes } from 'node:crypto';
import { WebhooksService } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import { SECRET, startApp } from '../support/app.js';

const encryption = { keys: [randomBytes(32).toString('base64')] };

test.each([
  ['no searchKeys function', undefined, undefined],
  ['another searchKeys function', ({ payload }) => [payload.order], encryption],
])(
  'erase by search key includes the events and conflicts that were stored with %s',
  async (_name, oldKeys, encryption) => {
    const createOptions = (searchKeys) => ({
      sources: { payments: hmac({ secret: SECRET, searchKeys }) },
      worker: false as const,
      encryption,
    });
    const oldApp = await startApp({ options: createOptions(oldKeys) });
    await oldApp.send({ id: 'old', customer: 'cus_1', order: 'ord_1' });
    await oldApp.send({ id: 'chunked', customer: 'cus_1', padding: 'x'.repeat(1_100_000) });
    await oldApp.send({ id: 'cus_1', customer: 'cus_2' });
    await oldApp.send({ id: 'other', customer: 'cus_10', referrer: 'cus_1', order: 'ord_2' });
    for (const customer of ['cus_1', 'cus_3']) await oldApp.send({ id: 'other', customer });
    await oldApp.close();

    const app = await startApp({
      database: oldApp.database,
      options: createOptions(({ payload }) => [payload.customer]),
    });
    await app.send({ id: 'new', customer: 'cus_1' });
    const service = app.app.get(WebhooksService);
    expect((await service.listConflicts()).conflicts).toHaveLength(2);
    expect(await service.erase({ search: 'cus_1', type: 'absent' })).toMatchObject({ count: 0 });
    expect(await service.erase({ search: 'cus_1' }, { dryRun: true })).toMatchObject({ count: 4 });
    expect(await service.erase({ search: 'cus_1' })).toMatchObject({ count: 4 });

    const { events } = await service.list();
    expect(events.filter(({ cleared }) => !cleared)).toMatchObject([{ eventId: 'other' }]);
    expect((await service.listConflicts()).conflicts).toMatchObject([{ payload: { customer: 'cus_3' } }]);
    // A key that only the earlier function returned is still in the index.
    expect(await service.erase({ search: 'ord_2' })).toMatchObject({ count: oldKeys ? 1 : 0 });
  },
);
