// Local servers that list events as Stripe and GitHub document it. test/reconcile checks them with the official SDKs.
import { once } from 'node:events';
import { createServer, type IncomingHttpHeaders } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { registerCleanup } from './app.js';

/** The default time of a listed event: old enough for a poll, which stays a minute behind. */
export const getListedTime = (ageSeconds = 120) => new Date(Date.now() - ageSeconds * 1000);
export const toSeconds = (time: Date) => Math.floor(time.getTime() / 1000);

interface ListResponse {
  status?: number;
  headers?: Record<string, string>;
  /** A string is sent unchanged. */
  body?: unknown;
}

export async function startListServer(
  isAuthorized: (credential: string, url: URL) => boolean,
  route: (url: URL, headers: IncomingHttpHeaders, body: string) => ListResponse,
) {
  const list = {
    baseUrl: '',
    requests: [] as URL[],
    /** Overrides the response whenever it returns one. */
    override: (_url: URL): ListResponse | false | undefined => undefined,
  };
  const server = createServer(async (request, response) => {
    const requestBody = await text(request);
    const url = new URL(request.url, list.baseUrl);
    list.requests.push(url);
    const credential = request.headers.authorization?.split(' ')[1];
    const rejection = !isAuthorized(credential, url) && {
      status: 401,
      body: { error: { message: `Invalid key: ${credential}` } },
    };
    const {
      status = 200,
      headers,
      body = {},
    } = rejection || list.override(url) || route(url, request.headers, requestBody);
    response.writeHead(status, { 'content-type': 'application/json', ...headers });
    response.end(typeof body === 'string' ? body : JSON.stringify(body));
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  registerCleanup(() => server.close().closeAllConnections());
  return Object.assign(list, { baseUrl: `http://127.0.0.1:${(server.address() as AddressInfo).port}` });
}

export async function startStripeListServer() {
  const [apiKey, events] = ['sk_test_local', []];
  const list = await startListServer(
    (credential) => credential === apiKey,
    ({ pathname, searchParams: query }, headers) => {
      const limit = Number(query.get('limit') ?? 10);
      const types = [...query].filter(([name]) => /^types\[\d*]$/.test(name)).map(([, type]) => type);
      if (pathname !== '/v1/events') return { status: 404 };
      if (limit > 100 || types.length > 20) return { status: 400 };
      const matching = events.filter(
        ({ account, created, type }) =>
          account === headers['stripe-account'] &&
          created >= Number(query.get('created[gte]')) &&
          created < Number(query.get('created[lt]') ?? Infinity) &&
          (types.length === 0 || types.includes(type)),
      );
      const remaining = matching.slice(matching.findIndex(({ id }) => id === query.get('starting_after')) + 1);
      return {
        body: { object: 'list', url: pathname, data: remaining.slice(0, limit), has_more: remaining.length > limit },
      };
    },
  );
  const add = (id: string, fields = {}) => {
    const created = toSeconds(getListedTime());
    events.unshift({ id, object: 'event', type: 'invoice.paid', created, data: { object: { id } }, ...fields });
    return events[0];
  };
  return Object.assign(list, { apiKey, add });
}

export async function startGithubListServer() {
  const [token, hook, deliveries] = ['ghp_local', 'repos/acme/shop/hooks/7', []];
  // Ids are 64-bit numbers, which JSON.stringify cannot write.
  const withNumericIds = (value) => JSON.stringify(value).replaceAll(/"id":"(\d+)"/g, '"id":$1');
  const list = await startListServer(
    (credential) => credential === token,
    (url) => {
      const [, path, id] = /^\/(.*)\/deliveries(?:\/(\d+))?$/.exec(url.pathname) ?? [];
      const requestedDelivery = deliveries.find((delivery) => delivery.id === id);
      if (path !== hook || (id && !requestedDelivery)) return { status: 404 };
      if (requestedDelivery) return { body: withNumericIds(requestedDelivery) };
      const start = Number(url.searchParams.get('cursor')?.slice('v1_'.length) ?? 0);
      const end = start + Math.min(Number(url.searchParams.get('per_page') ?? 30), 100);
      const next = new URL(url);
      next.searchParams.set('cursor', `v1_${end}`);
      return {
        headers: end < deliveries.length ? { link: `<${next.href}>; rel="next"` } : {},
        body: withNumericIds(deliveries.slice(start, end).map(({ request: _request, ...item }) => item)),
      };
    },
  );
  const add = (guid: string, fields = {}) => {
    const headers = { 'X-GitHub-Event': 'issues', 'X-GitHub-Delivery': guid, 'X-Hub-Signature-256': 'sha256=hidden' };
    deliveries.unshift({
      id: String(3_800_000_000_000_000_001n + BigInt(deliveries.length)),
      guid,
      delivered_at: getListedTime().toISOString().replace(/\.\d+/, ''),
      event: 'issues',
      action: 'opened',
      status_code: 502,
      request: { headers, payload: { action: 'opened', issue: { title: guid } } },
      ...fields,
    });
    return deliveries[0];
  };
  return Object.assign(list, { token, hook, add });
}
