export { bodyHmac } from './core/body-hmac.js';
export { asText, asTime } from './core/fields.js';
export { defineProvider, type Provider } from './core/provider.js';
export type { WebhookRequest } from './core/request.js';
export { hmacOf, malformed, matchAny, missing, safeEqual } from './core/signatures.js';
export type * from './core/types.js';

export type { HmacOptions } from './hmac.js';
export * from './presets.js';
