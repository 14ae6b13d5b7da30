import type { HttpResponse } from '../providers/core/types.js';

/** Ends a request with this response, bypassing the app's exception filters. */
export class WebhookResponseException extends Error {
  constructor(readonly response: HttpResponse) {
    super(`Responded with ${response.status}`);
  }
}
