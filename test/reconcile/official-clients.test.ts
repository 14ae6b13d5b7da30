// Checks the local list servers against the providers' own clients.
import { Agent } from 'node:https';
import { connect } from 'node:net';
import { AppStoreServerAPIClient, Environment } from '@apple/app-store-server-library';
import { Paddle } from '@paddle/paddle-node-sdk';
import { WorkOS } from '@workos-inc/node';
import Chargebee from 'chargebee';
import { GoCardlessClient, Environments } from 'gocardless-nodejs';
import { getListedTime, toSeconds } from '../support/provider-lists.js';
import {
  API_KEY,
  APPLE_PRIVATE_KEY,
  startAppStoreServer,
  startChargebeeServer,
  startGocardlessServer,
  startPaddleServer,
  startWorkosServer,
} from './list-servers.js';
import { createIds } from './support.js';

const IDS = createIds(5);
const [START, END] = [getListedTime(600), getListedTime(10)];

/** Lists `IDS` between one event before `START` and one after `END`. */
async function startFilledServer(startServer) {
  const list = await startServer();
  list.add('too old', getListedTime(3600));
  for (const id of IDS) list.add(id, getListedTime(300));
  list.add('too new', new Date());
  return Object.assign(list, { port: Number(new URL(list.baseUrl).port) });
}

test('Paddle', async () => {
  const { baseUrl } = await startFilledServer(startPaddleServer);
  const pages = new Paddle(API_KEY, { environment: baseUrl }).events.list({ orderBy: 'id[DESC]', perPage: 2 });
  expect(await Array.fromAsync(pages, ({ eventId }) => eventId)).toEqual(['too old', ...IDS, 'too new'].reverse());
});

test('GoCardless', async () => {
  const { port } = await startFilledServer(startGocardlessServer);
  // The client has no option for its URL, so an agent connects it to the local server.
  const agent = Object.assign(new Agent(), { createConnection: () => connect(port, '127.0.0.1') });
  const client = new GoCardlessClient(API_KEY, Environments.Sandbox, { proxy: { https: agent } });
  const events = client.events.all({ limit: '2', created_at: { gte: START.toISOString(), lt: END.toISOString() } });
  expect(await Array.fromAsync(events, ({ id }) => id)).toEqual(IDS.toReversed());
});

test('Chargebee', async () => {
  const { port } = await startFilledServer(startChargebeeServer);
  const client = new Chargebee({ apiKey: API_KEY, site: '127', hostSuffix: '.0.0.1', protocol: 'http', port });
  const listPage = (offset?) =>
    client.event.list({
      limit: 3,
      offset,
      occurred_at: { between: [toSeconds(START), toSeconds(END)] },
      'sort_by[asc]': 'occurred_at',
    });
  const first = await listPage();
  const second = await listPage(first.next_offset);
  expect([...first.list, ...second.list].map(({ event }) => event.id)).toEqual(IDS);
  expect(second.next_offset).toBeUndefined();
});

test('WorkOS', async () => {
  const list = await startWorkosServer();
  for (const id of ['too old', ...IDS]) {
    Object.assign(list.add(id, getListedTime(id === 'too old' ? 3600 : 300)), { event: 'dsync.group.deleted' });
  }
  const client = new WorkOS(API_KEY, {
    apiHostname: '127.0.0.1',
    https: false,
    port: Number(new URL(list.baseUrl).port),
  });
  const listPage = (position) =>
    client.events.listEvents({ events: ['user.created', 'dsync.group.deleted'], limit: 3, ...position });
  const first = await listPage({ rangeStart: START.toISOString(), rangeEnd: END.toISOString() });
  const second = await listPage({ after: first.listMetadata.after, limit: 2 });
  expect([...first.data, ...second.data].map(({ id }) => id)).toEqual(IDS.toReversed());
});

test('App Store', async () => {
  const list = await startFilledServer(startAppStoreServer);
  for (const id of createIds(20)) list.add(`later ${id}`, getListedTime(300));
  class LocalClient extends AppStoreServerAPIClient {
    protected override makeFetchRequest(path, query, method, body, headers): any {
      return fetch(`${list.baseUrl}${path}?${query}`, { method, body, headers });
    }
  }
  const client = new LocalClient(APPLE_PRIVATE_KEY, API_KEY, 'issuer', 'com.example.app', Environment.LOCAL_TESTING);
  const range = { startDate: START.getTime(), endDate: END.getTime() };
  const first = await client.getNotificationHistory(null, range);
  const second = await client.getNotificationHistory(first.paginationToken, range);
  expect([first, second].map((page) => [page.notificationHistory.length, page.hasMore])).toEqual([
    [20, true],
    [5, false],
  ]);
});
