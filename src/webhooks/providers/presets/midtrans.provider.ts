import { hash } from 'node:crypto';
import { createSearchKeys } from '../core/describers.js';
import { hashJson } from '../core/event-ids.js';
import { getValueAt, masking, toSignedText } from '../core/fields.js';
import { fill, jsonRequest, withJson } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleObjectId } from '../core/samples.js';
import { matchField } from '../core/signatures.js';
import type { EventFields } from '../core/types.js';

const computeSignature = (body: EventFields['payload'], serverKey: string): string =>
  hash('sha512', [body.order_id, body.status_code, body.gross_amount, serverKey].map(toSignedText).join(''));

/**
 * `secret` is the server key. The signature omits `transaction_status`, and one signature is valid for a settlement,
 * a cancellation and a refund. It also joins its fields without separators, so digits can move between them.
 * The payload is therefore `order_id`, for the status API, with the other fields under `unverified`.
 */
export const midtrans = defineProvider(() => ({
  name: 'midtrans',
  signatureHeaders: [],
  verify(request, secret) {
    const body = request.json();
    return matchField('signature_key', body.signature_key, () => computeSignature(body, secret));
  },
  events(request) {
    const { signature_key: _signature, ...unverified } = request.json();
    // The hash also distinguishes partial refunds, which have equal statuses.
    return [{ payload: { order_id: unverified.order_id, unverified }, id: hashJson(unverified) }];
  },
  type: () => 'transaction.updated',
  orderingKey: ({ payload }) => payload?.order_id,
  searchKeys: createSearchKeys('order_id', 'unverified.transaction_id'),
  mask: masking('signature_key'),
  compose(event, url) {
    const sample = {
      order_id: getSampleObjectId(event, 'order-'),
      status_code: '200',
      gross_amount: '45000.00',
      transaction_status: 'settlement',
      fraud_status: 'accept',
    };
    const storedBody = getValueAt(event.payload, 'unverified');
    return jsonRequest(url, storedBody ?? fill(event, sample, { id: 'transaction_id' }));
  },
  sign: (request, secret) => withJson(request, (body) => ({ ...body, signature_key: computeSignature(body, secret) })),
}));
