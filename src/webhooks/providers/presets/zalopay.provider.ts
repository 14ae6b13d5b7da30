import { createSearchKeys } from '../core/describers.js';
import { asText, asTime, getValueAt, joinKeyParts, masking, createFieldOmitter } from '../core/fields.js';
import { parseJson } from '../core/json.js';
import { fill, jsonRequest, withJson, withOutcome } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { hashContent } from '../core/request.js';
import { getSampleNumericId, getSampleTime } from '../core/samples.js';
import { hmacOf, matchField, missing } from '../core/signatures.js';
import type { HttpResponse, EventFields } from '../core/types.js';

const createResponse = (code: number, message: string): HttpResponse => ({
  status: 200,
  json: { return_code: code, return_message: message },
});

const getEventId = ({ payload }: Pick<EventFields, 'payload'>): string | undefined =>
  joinKeyParts(payload?.zp_trans_id, [payload?.app_trans_id, payload?.zp_trans_id]);

/** The outer `type` is unsigned, so a payment is distinguished from an agreement by its transaction. */
const getEventType = (fields: Pick<EventFields, 'payload'>): string =>
  getEventId(fields) ? 'payment.succeeded' : 'callback';

/** `secret` is key2. The payload is the parsed `data`, since nothing around it is signed. */
export const zalopay = defineProvider(() => ({
  name: 'zalopay',
  signatureHeaders: [],
  verify(request, secret) {
    const { data, mac } = request.json();
    return typeof data === 'string' ? matchField('mac', mac, () => hmacOf(secret, [data])) : missing('the data field');
  },
  events(request) {
    const { data } = request.json();
    const payload = parseJson(data);
    return [{ payload, id: getEventId({ payload }) ?? hashContent(data) }];
  },
  id: getEventId,
  type: getEventType,
  orderingKey: ({ payload }) => asText(payload?.app_trans_id),
  occurredAt: ({ payload }) => asTime(payload?.server_time),
  answers: {
    accepted: createResponse(1, 'success'),
    duplicate: createResponse(2, 'duplicate'),
    refused: createResponse(-1, 'mac not equal'),
    tryAgain: createResponse(0, 'try again'),
  },
  mask: masking('mac', 'pay_token'),
  searchKeys: createSearchKeys('app_trans_id', 'zp_trans_id', 'app_user'),
  stableContent: createFieldOmitter('server_time'),
  compose(event, url) {
    if (typeof getValueAt(event.payload, 'data') === 'string') return jsonRequest(url, event.payload);
    const sample = {
      app_id: 1,
      app_trans_id: '260101_1',
      zp_trans_id: getSampleNumericId(event),
      amount: 45000,
      server_time: getSampleTime(event).getTime(),
    };
    const isPayment = event.type !== 'callback';
    const payload: unknown = fill(event, sample, isPayment ? { id: 'zp_trans_id', getCompositeId: getEventId } : {});
    const outcomes = { 'payment.succeeded': {}, callback: { zp_trans_id: undefined } };
    const data = withOutcome(payload, event.type, getEventType, outcomes);
    return jsonRequest(url, { data: JSON.stringify(data), type: 1 });
  },
  sign: (request, secret) => withJson(request, (body) => ({ ...body, mac: hmacOf(secret, [body.data]) })),
}));
