import { checkLivemode } from '../core/check-provider.js';
import { createSearchKeys, getRankFromType } from '../core/describers.js';
import { asText, asTime, createFieldOmitter } from '../core/fields.js';
import { listedHmac, V1_HEADER_FORMAT } from '../core/listed-hmac.js';
import { fill, generateId, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleObjectId, getSampleUnixTime } from '../core/samples.js';
import type { EventFields } from '../core/types.js';
import { createStripeList, type StripeCredentials } from '../clients/stripe-events.js';

/** These open a receipt or an invoice without a login. */
const DOCUMENT_URLS = ['receipt_url', 'hosted_invoice_url', 'invoice_pdf'];

/**
 * A thin event has no `account`. Its `context` is a path of accounts, such as `acct_platform/acct_connected`.
 * A snapshot event's `context` is not used, because its polled duplicate may lack it.
 */
function getContextAccount(payload: EventFields['payload']): string | undefined {
  return payload?.account || payload?.object === 'event'
    ? undefined
    : asText(asText(payload?.context)?.split('/').at(-1));
}

export interface StripeOptions {
  /**
   * `true`: test events (`livemode: false`) are stored as `discarded`. `false`: they run. Live events always run.
   * Default: test events are discarded once their signing secret has signed a live event.
   */
  livemode?: boolean;
}

export const stripe = defineProvider<StripeOptions, StripeCredentials>(({ reconcile, livemode }) => ({
  name: 'stripe',
  ...listedHmac({ header: 'stripe-signature', ...V1_HEADER_FORMAT }),
  toleranceSeconds: 300,
  checkCredential(secret) {
    if (/^[srp]k_(live|test)_/.test(secret)) {
      throw new Error('secret is an API key. Use the signing secret of the endpoint, which starts with "whsec_".');
    }
  },
  checkOptions() {
    checkLivemode(livemode);
  },
  livemode: {
    isLiveEvent: (payload) => (typeof payload?.livemode === 'boolean' ? payload.livemode : undefined),
    required: livemode,
  },
  events(request) {
    const payload = request.json();
    return [{ payload, formerIdentity: getContextAccount(payload) ? { tenant: undefined } : undefined }];
  },
  id: ({ payload }) => payload?.id,
  type: ({ payload }) => payload?.type,
  tenant: ({ payload }) => payload?.account ?? getContextAccount(payload),
  orderingKey: ({ payload }) => asText(payload?.data?.object?.id ?? payload?.related_object?.id),
  occurredAt: ({ payload }) => asTime(payload?.created),
  poll: createStripeList(reconcile),
  rank: getRankFromType,
  searchKeys: createSearchKeys(
    'related_object.id',
    ...[
      'id',
      'customer',
      'payment_intent',
      'subscription',
      'parent.subscription_details.subscription',
      'client_reference_id',
    ].map((name) => `data.object.${name}`),
  ),
  // `pending_webhooks` counts down as endpoints respond, and the URLs contain expiring tokens.
  stableContent: createFieldOmitter('pending_webhooks', ...DOCUMENT_URLS.map((name) => `data.object.${name}`)),
  secretFields: ['client_secret', ...DOCUMENT_URLS],
  compose(event, url) {
    const sample = {
      id: generateId('evt_'),
      object: 'event',
      type: 'payment_intent.succeeded',
      created: getSampleUnixTime(event),
      data: {
        object: { id: getSampleObjectId(event, 'pi_'), object: 'payment_intent', amount: 2000, currency: 'usd' },
      },
    };
    return jsonRequest(url, fill(event, sample, { id: 'id', type: 'type' }));
  },
}));
