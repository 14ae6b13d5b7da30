import * as fc from 'fast-check';
import { getLinkQuery, requestJson, resolveAccountOption } from '../../src/webhooks/providers/clients/api-client.js';
import { createPagedList } from '../../src/webhooks/providers/clients/paged-list.js';
import { startListServer } from '../support/provider-lists.js';

const createContext = (fields = {}): any => ({
  since: new Date(0),
  until: new Date(1e9),
  signal: new AbortController().signal,
  keepAlive() {},
  ...fields,
});

const readList = (order, readPage, context = createContext()) =>
  Array.fromAsync(createPagedList({ retentionMs: Infinity, order, createReader: async () => readPage }).fetch(context));

test('consecutive windows yield every event once, oldest first, whatever the order and page size', async () => {
  const timeMs = fc.integer({ min: 0, max: 19_999 });
  const sortAscending = (times) => times.toSorted((left, right) => left - right);
  const property = fc.asyncProperty(
    fc.array(timeMs, { maxLength: 80, size: 'max' }).map(sortAscending),
    fc.array(timeMs, { maxLength: 4 }).map(sortAscending),
    fc.integer({ min: 1, max: 6 }),
    fc.constantFrom('oldestFirst', 'newestFirst'),
    async (times, checkpoints, pageSize, order) => {
      const events = times.map((listedAt, id) => ({ id, listedAt }));
      const listed = order === 'oldestFirst' ? events : events.toReversed();
      const readPage = async (cursor = '0') => {
        const end = Number(cursor) + pageSize;
        return { events: listed.slice(Number(cursor), end), nextCursor: end < listed.length ? String(end) : null };
      };
      const yielded = [];
      let since = new Date(0);
      for (const until of [...checkpoints, 20_000].map((time) => new Date(time))) {
        yielded.push(...(await readList(order, readPage, createContext({ since, until }))));
        since = until;
      }
      expect(yielded).toEqual(events);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 200 });
});

test('a list that repeats a cursor fails instead of looping', async () => {
  const readPage = async () => ({ events: [], nextCursor: 'same' });
  await expect(readList('oldestFirst', readPage)).rejects.toThrow('same page cursor twice');
});

test('one credential for all tenants is rejected, because each would store the same events', async () => {
  await expect(resolveAccountOption('apiKey', 'key', createContext({ tenant: 'acme' }))).rejects.toThrow(
    'reconcile.apiKey must be a function of { tenant }',
  );
});

test('credentials follow neither a pagination link nor a redirect to another origin', async () => {
  const credentials = [];
  const other = await startListServer(
    (credential) => credentials.push(credential) > 0,
    () => ({}),
  );
  const api = await startListServer(
    (credential) => credential === 'key',
    () => ({ status: 307, headers: { location: other.baseUrl } }),
  );
  await requestJson({ url: new URL(api.baseUrl), headers: { authorization: 'Bearer key' } }, createContext());
  expect(credentials).toEqual([undefined]);
  expect(getLinkQuery(`${other.baseUrl}/events?page=2`)).toBe('?page=2');
});

test('a rate limit whose ratelimit-reset date is over a minute away is left to a later poll', async () => {
  const headers = { 'ratelimit-reset': new Date(Date.now() + 3_600_000).toUTCString() };
  const api = await startListServer(
    () => true,
    () => ({ status: 429, headers }),
  );
  await expect(requestJson({ url: new URL(api.baseUrl), headers: {} }, createContext())).rejects.toThrow('rate limit');
  expect(api.requests).toHaveLength(1);
});
