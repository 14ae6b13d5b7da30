import { getHashes } from 'node:crypto';
import { bodyHmac, type BodyHmac } from '../core/body-hmac.js';
import { getRankFromType } from '../core/describers.js';
import { asText, getValueAt, omitAttemptCounters, withValueAt } from '../core/fields.js';
import { generateId, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import type { EventFields } from '../core/types.js';

/** A dotted path in the JSON body, or a header. */
export type FieldLocation = string | { header: string };

export interface HmacOptions extends Partial<Omit<BodyHmac, 'signed'>> {
  /** Default: the body's `id`. */
  idFrom?: FieldLocation;
  /** Default: the body's `type`. */
  typeFrom?: FieldLocation;
}

function readField(location: FieldLocation, { payload, headers }: Omit<EventFields, 'type'>): string | undefined {
  return asText(typeof location === 'string' ? getValueAt(payload, location) : headers[location.header.toLowerCase()]);
}

/** The generic provider: by default, a hex HMAC-SHA256 of the raw body in `X-Signature`. */
export const hmac = defineProvider<HmacOptions>(({ idFrom = 'id', typeFrom = 'type', ...options }) => ({
  name: 'hmac',
  ...bodyHmac({ ...options, header: options.header ?? 'x-signature' }),
  toleranceSeconds: 300,
  checkOptions() {
    if (options.algorithm !== undefined && !getHashes().includes(options.algorithm.toLowerCase())) {
      throw new Error(`algorithm "${options.algorithm}" is unknown. Use one such as sha256 or sha512.`);
    }
    if (options.encoding !== undefined && !['hex', 'base64', 'base64url'].includes(options.encoding)) {
      throw new Error('encoding must be hex, base64 or base64url.');
    }
    if (options.toleranceSeconds !== undefined && !options.timestamp) {
      throw new Error('toleranceSeconds has no effect without a signed time. Set timestamp: { header }.');
    }
  },
  id: (fields) => readField(idFrom, fields),
  type: (fields) => readField(typeFrom, fields),
  // Some senders put the payment's id in `id`, and its refund is not a duplicate.
  idsPerType: true,
  checkPolled(fields) {
    const locations = { idFrom: asText(options.id?.(fields)) ? undefined : idFrom, typeFrom };
    for (const [option, location] of Object.entries(locations)) {
      if (typeof location !== 'string' || readField(location, fields) !== undefined) continue;
      throw new Error(
        `a polled payload has no "${location}", so it might not match its delivery and would run twice. ` +
          `Return the whole event as the payload, or set ${option}`,
      );
    }
  },
  rank: getRankFromType,
  stableContent: omitAttemptCounters,
  compose(event, url) {
    let payload: unknown = event.payload ?? { data: {} };
    const headers: Record<string, string> = {};
    const setField = (location: FieldLocation, value: string | undefined, fallback: string): void => {
      if (typeof location !== 'string') headers[location.header.toLowerCase()] = value ?? fallback;
      else payload = withValueAt(payload, location, value ?? getValueAt(payload, location) ?? fallback);
    };
    setField(idFrom, event.id, generateId('evt_'));
    setField(typeFrom, event.type, 'payment.succeeded');
    return jsonRequest(url, payload, headers);
  },
}));
