/** Names are in lower case. */
export type WebhookHeaders = Readonly<Record<string, string | undefined>>;

export interface VerificationFailure {
  valid: false;
  reason: 'missing' | 'malformed' | 'signature' | 'timestamp' | 'tenant' | 'replay';
  /** For the log. It must contain no secret and no signature. */
  detail: string;
}

export type VerificationResult =
  | VerificationFailure
  | {
      valid: true;
      /** The signed sending time in milliseconds, to which `toleranceSeconds` applies. */
      signedAt?: number;
      singleUse?: SingleUse;
    };

/** The argument of the functions that describe an event. `payload` is `any` because the sender defines its shape. */
export interface EventFields {
  // oxlint-disable-next-line typescript/no-explicit-any
  payload: any;
  type: string;
  headers: WebhookHeaders;
}

/** One event of a request. `id` and `type` are for providers that cannot derive them from the payload and headers. */
export interface EventDraft {
  payload: unknown;
  id?: string;
  /** Events with equal ids are duplicates only if their scopes are equal too. */
  idScope?: string;
  type?: string;
  /** The index in a batch. An event without an id is identified by the body's hash and `position`. */
  position?: string | number;
  /** Set where the key has changed, so that a retry of an event stored under the former key is still a duplicate. */
  formerIdentity?: FormerIdentity;
}

/** For a signature that does not cover the whole payload. `token` is accepted only with the content of its first use. */
export interface SingleUse {
  /** A signed value that the provider never repeats, for any account. */
  token: string;
  /** The content that every use of `token` must have. Default: the body. */
  content?: string;
}

/** The parts of an event's unique key that were different in storage format 1. A part set to `undefined` was absent. */
export type FormerIdentity = Partial<Record<'id' | 'idScope' | 'type' | 'tenant', string | undefined>>;
