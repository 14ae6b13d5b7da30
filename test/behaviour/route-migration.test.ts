import { EntitySchema } from 'typeorm';
import { WebhooksService } from '../../src/webhooks/index.js';
import { Effect, createHandler, startApp, writeEffect } from '../support/app.js';

const OLD_PATH = '/old/hook';
const options = { routes: { payments: OLD_PATH } };

test('ids that were imported as handled are duplicates at the old URL', async () => {
  const app = await startApp({ options, providers: [createHandler('book', '*', writeEffect)] });
  await app.app.get(WebhooksService).ingest('payments', { id: 'old', type: 'payment.succeeded' }, { handled: true });
  for (const id of ['old', 'new']) expect(await app.send({ id }, OLD_PATH)).toMatchObject({ status: 200 });
  await app.waitUntilProcessed();
  expect(await app.readEffects()).toEqual(['new']);
});

test("sharing the old route's table applies each event once while both versions run", async () => {
  const Processed = new EntitySchema({ name: 'processed', columns: { id: { type: String, primary: true } } });
  const applyOnce = async (manager, id) => {
    if (await manager.existsBy(Processed, { id })) return;
    await manager.insert(Processed, { id });
    await manager.insert(Effect, { name: id });
  };
  const app = await startApp({
    options: { ...options, retry: { backoff: () => 0 } },
    typeorm: { entities: [Effect, Processed] },
    providers: [createHandler('book', '*', ({ id }, ctx) => ctx.transaction((manager) => applyOnce(manager, id)))],
  });
  const ids = ['a', 'b', 'c', 'd', 'e', 'f'];
  for (const id of ids) {
    await app.send({ id }, OLD_PATH);
    // The old route receives a duplicate delivery while the handler runs. If it loses the race, it would respond with 500.
    await app.dataSource.transaction((manager) => applyOnce(manager, id)).catch(() => undefined);
  }
  expect(await app.waitUntilProcessed()).toMatchObject(ids.map(() => ({ status: 'succeeded' })));
  expect((await app.readEffects()).sort()).toEqual(ids);
});
