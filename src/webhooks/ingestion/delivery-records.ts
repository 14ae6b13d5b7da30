import { computeDigest } from '../common/index-keys.js';
import type { Provider } from '../providers/core/provider.js';

// A delivery record is an idempotency record that says that a delivery id has been stored. With it, a poll recognizes
// a listed delivery whose unique key an `id` or `tenant` function computes from a payload that the list omits.

/** Returns the header with the delivery id if this provider needs delivery records. */
export function getRecordedHeader({ definition, options }: Provider): string | undefined {
  return options.id || options.tenant ? definition.poll?.deliveryIdHeader : undefined;
}

export function getDeliveryRecordKey(source: string, tenant: string | undefined, deliveryId: string): string {
  return computeDigest('delivery', source, tenant, deliveryId);
}
