import { DAY } from '../../common/time.js';
import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys, getRankFromType } from '../core/describers.js';
import {
  asText,
  asTime,
  getValueAt,
  joinKeyParts,
  masking,
  createFieldOmitter,
  toSignedText,
  withValueAt,
} from '../core/fields.js';
import { fill, generateId, jsonRequest, SAMPLE_TIME, withJson } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { hmacOf, malformed, MISMATCH, missing, safeEqual, UnverifiableRequestError } from '../core/signatures.js';
import type { EventDraft, EventFields, ProviderDefinition } from '../core/types.js';

export interface AdyenOptions {
  /** For Banking and Management webhooks, which sign the whole body in a header. */
  signedBody?: boolean;
}

type Item = EventFields['payload'];

const SIGNATURE_PATH = 'additionalData.hmacSignature';

const decodeKey = (secret: string): Buffer => Buffer.from(secret, 'hex');

const getItems = (body: EventFields['payload']): Item[] =>
  body.notificationItems.map((entry: Item) => entry.NotificationRequestItem);

const wrapItems = (items: Item[]): object[] => items.map((item) => ({ NotificationRequestItem: item }));

function computeSignature(item: Item, secret: string): string {
  const leadingFields = [item.pspReference, item.originalReference, item.merchantAccountCode].map(toSignedText);
  const trailingFields = [item.amount?.value, item.amount?.currency, item.eventCode, item.success].map(toSignedText);
  // Values are not escaped. With a colon in two fields, a replayed request could move text between them and get a new id.
  if ([...leadingFields, ...trailingFields].some((value) => value.includes(':')))
    throw new UnverifiableRequestError('a signed field other than merchantReference contains a colon');
  const text = [...leadingFields, toSignedText(item.merchantReference), ...trailingFields].join(':');
  return hmacOf(decodeKey(secret), [text], { encoding: 'base64' });
}

/** Includes `success`, so that a changed outcome is not a duplicate. */
const getItemId = (item: Item): string | undefined =>
  joinKeyParts(item?.eventCode, [item?.eventCode, item?.pspReference, String(item?.success ?? '')]);

/** A report's `pspReference` is a file name. Like an empty one, it is unique only within a merchant account. */
const isAccountScoped = (item: Item): boolean =>
  asText(item?.merchantAccountCode) !== undefined && (item.eventCode === 'REPORT_AVAILABLE' || !item.pspReference);

function getEventId({ payload }: Pick<EventFields, 'payload'>): string | undefined {
  const itemId = getItemId(payload);
  return isAccountScoped(payload) ? joinKeyParts(itemId, [itemId, payload.merchantAccountCode]) : itemId;
}

function createDraft(payload: Item): EventDraft {
  const formerId = isAccountScoped(payload) ? getItemId(payload) : undefined;
  return { payload, formerIdentity: formerId === undefined ? undefined : { id: formerId } };
}

const signedItemsScheme: Omit<ProviderDefinition, 'name'> = {
  signatureHeaders: [],
  verify(request, secret) {
    if (!Array.isArray(request.json()?.notificationItems)) return missing('notificationItems, in the body,');
    const items = getItems(request.json());
    if (items.length === 0) return malformed('notificationItems, which is empty,');
    for (const item of items) {
      const signature = asText(getValueAt(item, SIGNATURE_PATH));
      if (signature === undefined) return missing(`${SIGNATURE_PATH}, which needs an HMAC key on the webhook,`);
      if (!safeEqual(signature, computeSignature(item, secret))) return MISMATCH;
    }
    return { valid: true };
  },
  events: (request) => getItems(request.json()).map(createDraft),
  id: getEventId,
  type: ({ payload }) => payload?.eventCode,
  orderingKey: ({ payload }) =>
    isAccountScoped(payload) && payload.pspReference
      ? joinKeyParts(payload.pspReference, [payload.merchantAccountCode, payload.pspReference])
      : (asText(payload?.originalReference) ?? asText(payload?.pspReference)),
  occurredAt: ({ payload }) => asTime(payload?.eventDate),
  mask: masking(SIGNATURE_PATH),
  searchKeys: createSearchKeys(
    'pspReference',
    'originalReference',
    'merchantReference',
    'additionalData.shopperReference',
  ),
  // A retry can have another `eventDate`, and another signature after a key rotation.
  stableContent: createFieldOmitter('eventDate', SIGNATURE_PATH),
  compose(event, url) {
    if (getValueAt(event.payload, 'notificationItems')) return jsonRequest(url, event.payload);
    const sample = {
      eventCode: 'AUTHORISATION',
      eventDate: new Date().toISOString(),
      merchantAccountCode: 'Merchant',
      merchantReference: 'order-1',
      amount: { value: 2000, currency: 'EUR' },
      success: 'true',
    };
    const item: unknown = fill(event, sample, { id: 'pspReference', type: 'eventCode', getCompositeId: getEventId });
    return jsonRequest(url, { live: 'false', notificationItems: wrapItems([item]) });
  },
  sign: (request, secret) =>
    withJson(request, (body) => ({
      ...body,
      notificationItems: wrapItems(
        getItems(body).map((item) => withValueAt(item, SIGNATURE_PATH, computeSignature(item, secret))),
      ),
    })),
};

const signedBodyScheme: Omit<ProviderDefinition, 'name'> = {
  ...bodyHmac({ header: 'hmacsignature', encoding: 'base64', key: decodeKey }),
  idsFromBodyHash: true,
  type: ({ payload }) => payload?.type,
  orderingKey: ({ payload }) => asText(payload?.data?.id),
  occurredAt: ({ payload }) => asTime(payload?.timestamp ?? payload?.createdAt),
  rank: getRankFromType,
  searchKeys: createSearchKeys('data.id', 'data.reference'),
  compose(event, url) {
    const data = { id: event.id ?? generateId() };
    const sample = { type: 'balancePlatform.transfer.created', timestamp: SAMPLE_TIME.toISOString(), data };
    return jsonRequest(url, fill(event, sample, { type: 'type' }));
  },
};

export const adyen = defineProvider<AdyenOptions>(({ signedBody }) => ({
  name: 'adyen',
  ...(signedBody ? signedBodyScheme : signedItemsScheme),
  checkCredential(secret) {
    if (!/^([\da-f]{2})+$/i.test(secret)) throw new Error("secret must be the webhook's HMAC key, in hex.");
  },
  retryWindowMs: 30 * DAY,
  answers: { accepted: { status: 200, body: '[accepted]' } },
}));
