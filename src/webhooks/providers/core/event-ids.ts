import { randomUUID } from 'node:crypto';
import { hashContent } from './request.js';

/**
 * Returns a new id, for a notification whose repetition is byte-identical to its retry. A retry then runs again,
 * which is the only way to drop no notification.
 */
export function generateDeliveryId(): string {
  return `delivery:${randomUUID()}`;
}

/** Returns an id from the hash of a JSON value, for events whose id must not depend on the whole request body. */
export function hashJson(value: unknown): string {
  return hashContent(JSON.stringify(value ?? null));
}
