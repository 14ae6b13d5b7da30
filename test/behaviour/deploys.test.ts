import { WebhooksHealthIndicator } from '../../src/webhooks/index.js';
import { WorkerService } from '../../src/webhooks/worker/worker.service.js';
import { createHandler, createLatch, logs, waitUntil } from '../support/app.js';
import { createEvents, createWriter, startWorker } from '../support/scheduling.js';

const worker = { leaseMs: 1500 };
const listEffects = (names: string[], events) =>
  names.flatMap((name) => events.map(({ id }) => `${name} ${id}`)).sort();

describe('G13', () => {
  test('a handler that a deploy adds runs on every event, whichever version receives it', async () => {
    const oldApp = await startWorker([createWriter('credit')]);
    const newApp = await startWorker([createWriter('credit'), createWriter('mail')], { database: oldApp.database });
    const events = createEvents(40, (index) => ({ key: index % 2 ? `k${index % 5}` : undefined }));
    await Promise.all(events.map((event, index) => [oldApp, newApp][index % 3 ? 0 : 1].sendAll([event])));
    await oldApp.waitForCount('succeeded', 40);
    expect((await oldApp.readEffects()).sort()).toEqual(listEffects(['credit', 'mail'], events));
  });

  test('a rename runs each event once, and its parked jobs are superseded when the old version does not restart', async () => {
    const oldApp = await startWorker([createWriter('old')], { worker });
    const newApp = await startWorker([createWriter('new')], { database: oldApp.database, worker });
    const events = createEvents(10);
    await oldApp.sendAll(events);
    await waitUntil(async () => expect(await newApp.readEffects()).toHaveLength(10));
    await newApp.waitForEvent('e0', { status: 'pending', waitingFor: 'deploy' });
    expect(await newApp.app.get(WebhooksHealthIndicator).check('inbox')).toMatchObject({
      inbox: { message: expect.stringContaining('worker.group') },
    });
    expect(logs).toContainEqual(expect.stringContaining('worker.group'));
    await oldApp.close();
    await newApp.waitForCount('succeeded', 10);
    expect((await newApp.readEffects()).sort()).toEqual(listEffects(['new'], events));
    await newApp.waitForEvent('e0', {
      handlers: [
        { name: 'new', state: 'succeeded' },
        { name: 'old', state: 'superseded' },
      ],
    });
  });

  test('with formerNames, both versions share one job', async () => {
    const oldApp = await startWorker([createWriter('old')]);
    const newApp = await startWorker([createWriter('new', { formerNames: ['old'] })], { database: oldApp.database });
    await Promise.all(createEvents(20).map((event, index) => [oldApp, newApp][index % 2].sendAll([event])));
    await newApp.waitForCount('succeeded', 20);
    const ids = (await newApp.readEffects()).map((effect) => effect.split(' ')[1]);
    expect(ids.sort()).toEqual(
      createEvents(20)
        .map(({ id }) => id)
        .sort(),
    );
  });

  test('a parked job is released by worker.group, or by an operator', async () => {
    const creditApp = await startWorker([createWriter('credit')]);
    const mailApp = await startWorker([createWriter('mail')], { database: creditApp.database });
    const events = createEvents(2);
    await mailApp.sendAll(events);
    for (const { id } of events)
      await mailApp.waitForEvent(id, { handlers: [{ state: 'succeeded' }, { state: 'parked' }] });
    await mailApp.service.retry((await mailApp.getEvent('e0')).id);
    await mailApp.waitForCount('succeeded', 1);
    await creditApp.close();
    await startWorker([createWriter('credit')], { database: creditApp.database, worker: { group: 'billing' } });
    await mailApp.waitForCount('succeeded', 2);
    expect((await mailApp.readEffects()).sort()).toEqual(listEffects(['credit', 'mail'], events));
  });

  test("a named group's work waits while it is down, until removeGroup", async () => {
    const creditApp = await startWorker([createWriter('credit')]);
    const startMail = () =>
      startWorker([createWriter('mail')], { database: creditApp.database, worker: { group: 'mail' } });
    await (await startMail()).close();
    await creditApp.sendAll([{ id: 'first' }]);
    await creditApp.waitForEvent('first', {
      status: 'pending',
      handlers: expect.arrayContaining([expect.objectContaining({ name: 'mail', waitingFor: 'worker' })]),
    });
    const mailApp = await startMail();
    await creditApp.waitForCount('succeeded', 1);
    await expect(creditApp.service.removeGroup('mail')).rejects.toThrow('has the live worker');
    await mailApp.close();
    await creditApp.sendAll([{ id: 'second' }]);
    await waitUntil(async () => expect(await creditApp.readEffects()).toContain('credit second'));
    await creditApp.service.removeGroup('mail');
    await creditApp.waitForCount('succeeded', 2);
    expect((await creditApp.readEffects()).sort()).toEqual(['credit first', 'credit second', 'mail first']);
    await expect(creditApp.service.removeGroup('mail')).rejects.toThrow('The groups are: default.');
  });

  test('an event stays pending while no worker is registered', async () => {
    const receiver = await startWorker([], { worker: false });
    await receiver.sendAll([{ id: 'a' }]);
    await receiver.waitForEvent('a', { status: 'pending', waitingFor: 'worker' });
    await startWorker([createWriter('credit')], { database: receiver.database });
    await receiver.waitForCount('succeeded', 1);
  });

  test('a handler that is registered again gets the events that became unhandled meanwhile, and a new one does not', async () => {
    const otherApp = await startWorker([createWriter('other', {}, 'other')]);
    const { database } = otherApp;
    await (await startWorker([createWriter('credit', {}, 'update')], { database })).close();
    expect((await otherApp.service.listHandlers()).handlers).toMatchObject([{ name: 'other' }]);
    await otherApp.sendAll([{ id: 'missed' }, { id: 'unknown', type: 'refund' }]);
    await otherApp.waitForCount('unhandled', 2);
    await startWorker([createWriter('credit', {}, 'update'), createWriter('refund', {}, 'refund')], { database });
    await otherApp.waitForCount('succeeded', 1);
    expect([await otherApp.readEffects(), (await otherApp.getEvent('unknown')).status]).toEqual([
      ['credit missed'],
      'unhandled',
    ]);
  });

  test('a backlog that waited through a deploy gets the new handler too', async () => {
    const oldApp = await startWorker([createWriter('credit')]);
    await oldApp.service.pause({ source: 'payments' });
    const events = createEvents(5);
    await oldApp.sendAll(events);
    await oldApp.close();
    const newApp = await startWorker([createWriter('credit'), createWriter('mail')], { database: oldApp.database });
    await newApp.service.resume({ source: 'payments' });
    await newApp.waitForCount('succeeded', 5);
    expect((await newApp.readEffects()).sort()).toEqual(listEffects(['credit', 'mail'], events));
  });
});

describe('G14', () => {
  test.each([
    ['handler', { type: 'payment' }, '/webhooks/payments'],
    ['tenant', { type: 'crm', tenant: 'small' }, '/webhooks/payments'],
  ])('calls that hang leave slots for another %s', async (_scope, fields, path) => {
    const { opened } = createLatch();
    const hang = ({ tenant }) => tenant === 'large' && opened;
    const app = await startWorker([createHandler('crm', 'crm', hang), createWriter('credit', {}, 'payment')], {
      worker: { shutdownMs: 1 },
    });
    await app.sendAll(createEvents(300, () => ({ type: 'crm', tenant: 'large' })));
    await waitUntil(async () => expect((await app.service.stats()).counts.processing).toBeGreaterThan(20));
    await app.sendAll(
      createEvents(20, () => fields, 'other'),
      path,
    );
    await app.waitForCount('succeeded', 20);
  });

  test("a tenant's backlog does not run ahead of another tenant's event", async () => {
    const ranTenants = [];
    const app = await startWorker([createHandler('record', '*', ({ tenant }) => ranTenants.push(tenant))]);
    await app.service.pause({ handler: 'record' });
    await app.sendAll(createEvents(2000, () => ({ tenant: 'large' })));
    await app.sendAll([{ id: 'last', tenant: 'small' }]);
    await app.service.resume({ handler: 'record' });
    await app.waitForCount('succeeded', 2001);
    expect(ranTenants.indexOf('small')).toBeLessThan(200);
  });

  test("a handler that hangs does not block another handler's jobs on ordering keys that it has not claimed", async () => {
    const { opened } = createLatch();
    const providers = [createHandler('crm', 'crm', () => opened), createWriter('credit', {}, 'payment')];
    const app = await startWorker(providers, { worker: { concurrency: 4, shutdownMs: 1 } });
    await app.sendAll(createEvents(10, (index) => ({ type: 'crm', key: `k${index}`, time: index })));
    await app.waitForCount('processing', 2);
    const { scheduler } = app.app.get(WorkerService);
    const stalledQueue = scheduler.queues.values().find(({ handler }) => handler.name === 'crm');
    await waitUntil(() => expect(scheduler.getOrderedQueueIds()).not.toContain(stalledQueue.id));
    await app.sendAll([{ id: 'payment', type: 'payment', key: 'k9', time: 20 }]);
    await app.waitForCount('succeeded', 1);
  });
});
