import { createSearchKeys } from '../core/describers.js';
import { generateDeliveryId, hashJson } from '../core/event-ids.js';
import { asText, asTime, getValueAt } from '../core/fields.js';
import { fill, generateId, jsonRequest, withHeaders, withQueryParameter } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { splitUrl } from '../core/request.js';
import { getSampleNumericId, getSampleTime } from '../core/samples.js';
import {
  getListedValues,
  hmacOf,
  malformed,
  matchAny,
  MISMATCH,
  missing,
  parseTimestamp,
  toUnixSeconds,
} from '../core/signatures.js';

const HEADER = 'x-signature';
const REQUEST_ID = 'x-request-id';

const getResourceId = (url: string): string | undefined =>
  asText(new URLSearchParams(splitUrl(url).query).get('data.id'));

const buildManifest = (resourceId: string | undefined, requestId: string | undefined, time: string): string =>
  `${resourceId ? `id:${resourceId};` : ''}${requestId ? `request-id:${requestId};` : ''}ts:${time};`;

/** Only the resource's id is signed. It is `payload.data.id`, and the request body is `payload.unverified`. */
export const mercadoPago = defineProvider(() => ({
  name: 'mercadoPago',
  signatureHeaders: [HEADER],
  verify({ headers, url }, secret) {
    const { [HEADER]: headerValue, [REQUEST_ID]: requestId } = headers;
    if (!headerValue) return missing(`the ${HEADER} header`);
    const [time = ''] = getListedValues(headerValue, 'ts');
    if (parseTimestamp(time) === undefined) return malformed(`the ${HEADER} header`);
    const resourceId = getResourceId(url);
    // A semicolon would move the request id into the resource id under the same signature.
    if (resourceId?.includes(';')) return malformed('the data.id query parameter');

    const signatures = getListedValues(headerValue, 'v1');
    // The SDKs sign the id as it is, and the documentation says to convert it to lower case.
    const manifest = [resourceId, resourceId?.toLowerCase()]
      .map((id) => buildManifest(id, requestId, time))
      .find((text) => matchAny(signatures, hmacOf(secret, [text])).valid);
    if (manifest === undefined) return MISMATCH;
    // Without a request id, two notifications in one second have the same signature.
    return { valid: true, signedAt: asTime(time)?.getTime(), singleUse: requestId ? { token: manifest } : undefined };
  },
  events(request) {
    const payload = { data: { id: getResourceId(request.url) }, unverified: request.json() };
    // Bodies without a notification id are equal for every change of the resource.
    return [{ payload, id: asText(payload.unverified?.id) ? hashJson(payload) : generateDeliveryId() }];
  },
  // `action` can state a result, such as `order.processed`. The topic only selects the API to query.
  type: ({ payload }) => `${asText(payload?.unverified?.type ?? payload?.unverified?.topic) ?? 'resource'}.updated`,
  orderingKey: ({ payload }) => payload?.data?.id,
  searchKeys: createSearchKeys('data.id'),
  compose(event, url) {
    const sample = {
      type: 'payment',
      action: 'payment.updated',
      date_created: getSampleTime(event).toISOString(),
      data: { id: String(getSampleNumericId(event)) },
    };
    const storedBody = getValueAt(event.payload, 'unverified');
    const type = event.type?.replace(/\.\w+$/, '');
    const body = storedBody ?? fill({ ...event, type }, sample, { id: 'id', type: 'type' });
    const resourceId = asText(getValueAt(event.payload, 'data.id') ?? getValueAt(body, 'data.id'));
    const request = jsonRequest(url, body);
    return resourceId ? withQueryParameter(request, 'data.id', resourceId) : request;
  },
  sign(request, secret, sentAt) {
    const [requestId, time] = [generateId(), toUnixSeconds(sentAt)];
    const signature = hmacOf(secret, [buildManifest(getResourceId(request.url), requestId, time)]);
    return withHeaders(request, { [REQUEST_ID]: requestId, [HEADER]: `ts=${time},v1=${signature}` });
  },
}));
