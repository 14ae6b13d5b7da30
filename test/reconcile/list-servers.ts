// Local servers that list events as each provider documents it. They hold their events oldest first.
import { generateKeyPairSync, verify } from 'node:crypto';
import { startListServer, toSeconds } from '../support/provider-lists.js';

export const API_KEY = 'local-api-key';

const toBase64 = (text) => Buffer.from(text).toString('base64');
const isApiKey = (credential) => credential === API_KEY;
const isBetween = (time, start, end) =>
  (!start || Date.parse(time) >= Date.parse(start)) && (!end || Date.parse(time) < Date.parse(end));

/** Returns the events after the one whose id is `afterId`, and the cursor for the page after those. */
function paginate(events, afterId, pageSize, idField = 'id') {
  const remaining = events.slice(events.findIndex((event) => event[idField] === afterId) + 1);
  const page = remaining.slice(0, pageSize);
  return { page, cursor: remaining.length > pageSize ? page.at(-1)[idField] : undefined };
}

/** `route` gets the stored events and the request, and returns a response. */
function defineListServer({
  path,
  createEvent,
  route,
  isAuthorized = isApiKey as (credential, url) => boolean,
  otherPaths = {},
}) {
  return async () => {
    const events = [];
    const list = await startListServer(isAuthorized, (url, headers, body) => {
      const handle = url.pathname === path ? route : otherPaths[url.pathname];
      return handle?.(events, { query: url.searchParams, headers, body }) ?? { status: 404 };
    });
    const add = (id: string, time: Date) => events[events.push(createEvent(id, time)) - 1];
    return Object.assign(list, { add });
  };
}

export const startPaddleServer = defineListServer({
  path: '/events',
  createEvent: (id, time) => ({
    event_id: id,
    event_type: 'thing.done',
    occurred_at: time.toISOString().replace('Z', '123Z'),
    data: { id: 'txn_1' },
  }),
  route(events, { query, headers }) {
    const ordered = query.get('order_by') === 'id[ASC]' ? events : events.toReversed();
    const { page, cursor } = paginate(
      ordered,
      query.get('after'),
      Math.min(Number(query.get('per_page') ?? 50), 200),
      'event_id',
    );
    query.set('after', page.at(-1)?.event_id);
    const pagination = { has_more: cursor !== undefined, next: `http://${headers.host}/events?${query}` };
    return { body: { data: page, meta: { pagination } } };
  },
});

export const startPaypalServer = defineListServer({
  path: '/v1/notifications/webhooks-events',
  isAuthorized: (credential, { pathname }) =>
    credential === (pathname === '/v1/oauth2/token' ? toBase64(`client:${API_KEY}`) : 'access-token'),
  otherPaths: {
    '/v1/oauth2/token': (_events, { body }) =>
      body === 'grant_type=client_credentials'
        ? { body: { access_token: 'access-token', token_type: 'Bearer', expires_in: 32_400 } }
        : { status: 400 },
  },
  createEvent: (id, time) => ({
    id,
    event_type: 'thing.done',
    create_time: time.toISOString(),
    resource: { id: 'capture_1' },
  }),
  route(events, { query }) {
    const range = [query.get('start_time'), query.get('end_time')] as const;
    if (!range.every((time) => /:\d\dZ$/.test(time))) return { status: 400 };
    const matching = events.filter((event) => isBetween(event.create_time, ...range)).reverse();
    const { page, cursor } = paginate(matching, query.get('index_id'), Number(query.get('page_size') ?? 10));
    query.set('index_id', cursor);
    // A client that followed this link unchanged would fail, since nothing listens on port 1.
    const links = cursor ? [{ rel: 'next', href: `http://127.0.0.1:1/v1/notifications/webhooks-events?${query}` }] : [];
    return { body: { events: page, count: page.length, links } };
  },
});

export const startSquareServer = defineListServer({
  path: '/v2/events',
  createEvent: (id, time) => ({
    event_id: id,
    merchant_id: 'MERCHANT1',
    type: 'thing.done',
    created_at: time.toISOString(),
    data: { type: 'payment', id: 'payment_1' },
  }),
  route(events, { body }) {
    const { query, limit = 100, cursor: afterId } = JSON.parse(body);
    if (limit > 100) return { status: 400 };
    const { start_at: start, end_at: end } = query.filter.created_at;
    const matching = events.filter((event) => isBetween(event.created_at, start, end));
    const { page, cursor } = paginate(
      query.sort?.order === 'ASC' ? matching : matching.reverse(),
      afterId,
      limit,
      'event_id',
    );
    return { body: page.length > 0 ? { events: page, cursor } : {} };
  },
});

export const startGocardlessServer = defineListServer({
  path: '/events',
  createEvent: (id, time) => ({
    id,
    resource_type: 'thing',
    action: 'done',
    created_at: time.toISOString(),
    links: { thing: 'PM1' },
  }),
  route(events, { query, headers }) {
    const limit = Number(query.get('limit') ?? 50);
    if (limit > 500 || headers['gocardless-version'] !== '2015-07-06') return { status: 400 };
    const matching = events.filter((event) =>
      isBetween(event.created_at, query.get('created_at[gte]'), query.get('created_at[lt]')),
    );
    const { page, cursor = null } = paginate(matching.reverse(), query.get('after'), limit);
    return { body: { events: page, meta: { cursors: { before: null, after: cursor }, limit } } };
  },
});

export const startChargebeeServer = defineListServer({
  path: '/api/v2/events',
  isAuthorized: (credential) => credential === toBase64(`${API_KEY}:`),
  createEvent: (id, time) => ({
    id,
    event_type: 'thing.done',
    occurred_at: toSeconds(time),
    content: { subscription: { id: 'sub_1' } },
  }),
  route(events, { query }) {
    const limit = Number(query.get('limit') ?? 10);
    if (limit > 100) return { status: 400 };
    const [start, end] = JSON.parse(query.get('occurred_at[between]'));
    const matching = events.filter(({ occurred_at: time }) => time >= start && time <= end);
    const ordered = query.get('sort_by[asc]') === 'occurred_at' ? matching : matching.reverse();
    const { page, cursor } = paginate(ordered, query.get('offset'), limit);
    return { body: { list: page.map((event) => ({ event })), next_offset: cursor } };
  },
});

export const startWorkosServer = defineListServer({
  path: '/events',
  createEvent: (id, time) => ({
    object: 'event',
    id,
    event: 'thing.done',
    created_at: time.toISOString(),
    data: { id: 'user_1' },
  }),
  route(events, { query }) {
    const limit = Number(query.get('limit') ?? 10);
    if (limit > 100 || !query.get('events') || (query.has('after') && query.has('range_start'))) return { status: 422 };
    const matching = events.filter(
      ({ event, created_at: time }) =>
        query.get('events').split(',').includes(event) &&
        isBetween(time, query.get('range_start'), query.get('range_end')),
    );
    const { page, cursor = null } = paginate(
      query.get('order') === 'asc' ? matching : matching.reverse(),
      query.get('after'),
      limit,
    );
    return { body: { object: 'list', data: page, list_metadata: { after: cursor } } };
  },
});

export const startPolarServer = defineListServer({
  path: '/v1/webhooks/deliveries',
  createEvent(id, time) {
    const payload = JSON.stringify({ type: 'thing.done', timestamp: time, data: { id: 'order_1' } });
    return {
      id: `attempt of ${id}`,
      created_at: time.toISOString(),
      webhook_event: { id, type: 'thing.done', payload },
    };
  },
  route(events, { query }) {
    const [page, limit] = [Number(query.get('page') ?? 1), Number(query.get('limit') ?? 10)];
    if (limit > 100 || query.get('endpoint_id') !== 'endpoint_1') return { status: 422 };
    const matching = events
      .filter((event) => isBetween(event.created_at, query.get('start_timestamp'), query.get('end_timestamp')))
      .reverse();
    const pagination = { total_count: matching.length, max_page: Math.ceil(matching.length / limit) };
    return { body: { items: matching.slice((page - 1) * limit, page * limit), pagination } };
  },
});

const appleKeys = generateKeyPairSync('ec', { namedCurve: 'P-256' });
export const APPLE_PRIVATE_KEY = appleKeys.privateKey.export({ format: 'pem', type: 'pkcs8' }).toString();
const decodeJwtPart = (token, index) => JSON.parse(Buffer.from(token.split('.')[index], 'base64url').toString());
const encodeJwtPart = (value) => Buffer.from(JSON.stringify(value)).toString('base64url');

/** `API_KEY` is the key id. An event belongs to the app in its `data.bundleId`. */
export const startAppStoreServer = defineListServer({
  path: '/inApps/v1/notifications/history',
  isAuthorized(token) {
    const [header, claims, signature] = token.split('.');
    const key = { key: appleKeys.publicKey, dsaEncoding: 'ieee-p1363' as const };
    const { iss, aud, exp } = decodeJwtPart(token, 1);
    return (
      verify('sha256', Buffer.from(`${header}.${claims}`), key, Buffer.from(signature, 'base64url')) &&
      decodeJwtPart(token, 0).kid === API_KEY &&
      iss === 'issuer' &&
      aud === 'appstoreconnect-v1' &&
      exp > Date.now() / 1000
    );
  },
  createEvent: (id, time) => ({
    notificationUUID: id,
    notificationType: 'thing',
    subtype: 'done',
    signedDate: time.getTime(),
    data: { bundleId: 'com.example.app', environment: 'Production' },
  }),
  route(events, { query, headers, body }) {
    const { startDate, endDate } = JSON.parse(body);
    if (!(startDate < endDate)) return { status: 400 };
    const { bid } = decodeJwtPart(headers.authorization, 1);
    const matching = events.filter(
      ({ signedDate, data }) => data.bundleId === bid && signedDate >= startDate && signedDate < endDate,
    );
    const { page, cursor } = paginate(matching, query.get('paginationToken'), 20, 'notificationUUID');
    const notificationHistory = page.map((event) => ({
      signedPayload: `${encodeJwtPart({ alg: 'ES256' })}.${encodeJwtPart(event)}.c2lnbmVk`,
    }));
    return { body: { notificationHistory, hasMore: cursor !== undefined, paginationToken: cursor } };
  },
});
