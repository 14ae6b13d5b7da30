import type {
  EventDraft,
  EventFields,
  FormerIdentity,
  VerificationFailure,
  VerificationResult,
  WebhookHeaders,
} from './request-types.js';
import type { WebhookRequest } from './request.js';

export type * from './request-types.js';

export type Awaitable<T> = T | Promise<T>;

type Secrets = string | readonly (string | undefined)[] | undefined;

/** One secret, several during a rotation, or a lookup for the tenant named in the URL. */
export type SecretSource = Secrets | ((context: { tenant: string }) => Awaitable<Secrets | null>);

/** An HTTP response. `json` is serialised; `body` is sent as it is, as plain text unless `headers` says otherwise. */
export interface HttpResponse {
  status: number;
  json?: unknown;
  body?: string;
  headers?: Record<string, string>;
}

type TextField = (fields: EventFields) => string | number | null | undefined;

export interface EventDescribers {
  id?: TextField;
  tenant?: TextField;
  orderingKey?: TextField;
  occurredAt?: (fields: EventFields) => Date | null | undefined;
  /** Values to index for `search` and `erase`, such as a customer id. Empty values are ignored. */
  searchKeys?: (fields: EventFields) => readonly (string | number | null | undefined)[];
}

/** Orders events of one ordering key that have the same time. */
export type EventRank = 'created' | 'updated' | 'deleted';

export interface ProviderEvent<Payload = unknown> {
  id: string;
  idScope?: string;
  type: string;
  payload: Payload;
  tenant: string | undefined;
  orderingKey: string | undefined;
  occurredAt: Date | undefined;
  rank?: EventRank;
  formerIdentity?: FormerIdentity;
}

/** An event that is passed to `beforeAccept`. */
export interface AcceptingEvent extends ProviderEvent<EventFields['payload']> {
  source: string;
  headers: WebhookHeaders;
}

export type AcceptDecision = { accept: HttpResponse } | { reject: HttpResponse };

export interface PolledEvent {
  id: string | number;
  type: string;
  payload: unknown;
  /** The delivery's headers, where the provider keeps them. */
  headers?: WebhookHeaders;
}

/** A listed event whose payload needs a request of its own. */
export interface EventReference {
  id: string;
  type: string;
  /** Its time in the list, in milliseconds. */
  listedAt: number;
  /** What the API needs to return the payload. */
  reference: string;
}

export interface PollContext {
  since: Date;
  /** The checkpoint after a successful poll. Events from this time on may be left to the next poll. */
  until: Date;
  tenant: string | undefined;
  signal: AbortSignal;
  types: readonly string[] | undefined;
  /** Returns the `ids` that are already stored, for an API that needs one more request for each payload. */
  stored: (ids: readonly string[]) => Promise<Set<string>>;
  /** Resets the poll's idle timeout, for a list that may yield no event for 10 minutes. */
  keepAlive: () => void;
  /** Reports an event whose payload is unavailable, without failing the poll. With `retry`, the next poll has it in `skipped`. */
  skip: (event: EventReference, reason: string, options: { retry: boolean }) => void;
  skipped: readonly EventReference[];
}

export type Poll = (context: PollContext) => AsyncIterable<PolledEvent>;

/** A provider's API that lists events. */
export interface BuiltInList {
  fetch: Poll;
  /** How long the provider keeps an event in the list. */
  retentionMs: number;
  /** The list has every event of the account, so `reconcile.types` defaults to the types that have a handler. */
  listsUnsubscribedTypes?: boolean;
  /** Ids are unique across tenants, but a listed event lacks the tenant that its delivery names. */
  omitsTenant?: boolean;
  /** For a list without payloads: the header in which a delivery has the id that the list has. */
  deliveryIdHeader?: string;
}

export interface ReconcileOptions {
  /** Default: 5 minutes. */
  everyMs?: number;
  /** How much each poll overlaps the previous one, for events that a provider lists late. Default: 10 minutes. */
  overlapMs?: number;
  fetch?: Poll;
  /** The tenants to poll. An `undefined` element selects events without a tenant. */
  tenants?: readonly (string | undefined)[] | (() => Awaitable<readonly (string | undefined)[]>);
  /** Event types to keep, with the same patterns as `@OnWebhook`. */
  types?: readonly string[];
  /** Where the first poll starts. Default: the moment the source was first configured. */
  startAt?: Date;
}

/** The options of every provider. `Credentials` is what its list API takes in place of `reconcile.fetch`. */
export interface ProviderOptions<Credentials = unknown> extends EventDescribers {
  secret?: SecretSource;
  toleranceSeconds?: number;
  maxBodyBytes?: number;
  /** The URL as registered with the provider. `{tenant}` is replaced with the tenant; the request's query is appended. */
  publicUrl?: string;
  /** Also treat equal bodies as one event, which stops a captured body from being resent under a new unsigned id. */
  dedupeByBody?: boolean;
  /** Returns the payload without the fields that the sender changes between retries. Replaces the provider's own. */
  stableContent?: (payload: EventFields['payload']) => unknown;
  beforeAccept?: (event: AcceptingEvent, context: { signal: AbortSignal }) => Awaitable<AcceptDecision | void>;
  reconcile?: ReconcileOptions & Partial<Credentials>;
}

export type Outcome = 'accepted' | 'duplicate' | 'refused' | 'tryAgain';

export interface OutgoingRequest {
  method: 'GET' | 'POST';
  /** The full public URL, query included. */
  url: string;
  headers: Record<string, string>;
  body: Buffer;
}

/** The content of a sample request. Omitted fields default to the provider's sample. */
export interface SampleEvent {
  id?: string;
  type?: string;
  payload?: unknown;
}

export interface ProviderDefinition extends EventDescribers {
  name: string;
  /** Default: POST only. */
  methods?: readonly ('GET' | 'POST')[];
  /** The option that `verify` gets its key from, if it is not `secret`. */
  credential?: { option: string; value: SecretSource };
  /** Throws if a configured key cannot work, such as one that is not in the right encoding. */
  checkCredential?: (secret: string) => void;
  /** Throws if the provider's other options cannot work. Runs at start. */
  checkOptions?: () => void;
  /** Headers that carry the signature or a token. They are never stored or logged. */
  signatureHeaders: readonly string[];
  /** Where the sender puts the secret itself. The quarantine stores only a digest of those values. */
  staticCredential?: {
    /** Each header's name, and the text that precedes the token in it, such as `Bearer `. */
    headers?: Readonly<Record<string, string>>;
    /** Names of JSON fields, at any depth. */
    fields?: readonly string[];
    /** Returns another valid value of those headers, besides the secret and its base64 encoding. */
    deriveToken?: (secret: string, body: Buffer) => string;
  };
  /** Default: any age is allowed. */
  toleranceSeconds?: number;
  maxBodyBytes?: number;
  /** For how long the sender repeats a delivery. Default: three days. */
  retryWindowMs?: number;

  /** Responds to a request that the provider sends unsigned, or rejects it. Nothing is stored. An unknown tenant has no secrets. */
  unsignedHandshake?: (
    request: WebhookRequest,
    secrets: readonly string[],
  ) => Awaitable<HttpResponse | VerificationFailure | undefined>;
  /** Called with each configured key until one matches. A rejected promise causes a retryable response; a throw rejects the request. */
  verify: (request: WebhookRequest, secret: string, secrets: readonly string[]) => Awaitable<VerificationResult>;
  /** Responds to a verified request that is not an event. A rejected promise gets the retryable response. */
  handshake?: (request: WebhookRequest, secret: string) => Awaitable<HttpResponse | undefined>;

  /** Default: the JSON body is one event. */
  events?: (request: WebhookRequest) => EventDraft[];
  type?: (fields: Omit<EventFields, 'type'>) => string | undefined;
  /** Default: `updated`. */
  rank?: (fields: EventFields) => EventRank | undefined;
  /** The payload without the fields that the provider changes between retries. Default: the whole payload. */
  stableContent?: (payload: EventFields['payload']) => unknown;
  /** For a sender that signs test events and live events with one secret. */
  livemode?: {
    isLiveEvent: (payload: EventFields['payload']) => boolean | undefined;
    /** Whether test events are discarded. Default: once their secret has signed a live event. */
    required?: boolean;
  };
  /** The default of the `dedupeByBody` option. Safe only where the bodies of distinct events always differ. */
  dedupeByBody?: boolean;
  /** Equal ids are duplicates only if their types are equal too. */
  idsPerType?: boolean;
  /** Ids are derived from the body's hash, so a polled event could never match a delivered one. */
  idsFromBodyHash?: boolean;
  /** A duplicate gets the `accepted` response unless it has its own. */
  answers?: Partial<Record<Outcome, HttpResponse | ((request: WebhookRequest) => HttpResponse)>>;
  /** A copy of the payload without its signatures and tokens, for wherever an event is shown. With it, the raw body is never shown. */
  mask?: (payload: EventFields['payload']) => unknown;
  /** Names of payload fields, at any depth, that hold credentials. They are masked, and a raw body that has one is not shown. */
  secretFields?: readonly string[];
  /** The body contains the secret itself, so only the payloads that `events` returns are stored. */
  bodyHasSecret?: boolean;

  /** Throws if a delivery of this polled event might get another id or type than its list returns. */
  checkPolled?: (fields: EventFields) => void;
  /** The provider's list API, built from the credentials in `reconcile`. */
  poll?: BuiltInList;

  /** Returns an unsigned request for `url` that carries the event, with its id and type where this provider puts them. */
  compose?: (event: SampleEvent, url: string) => OutgoingRequest;
  /** Signs as the provider would. Where `verify` takes a public key, `secret` is the private one. */
  sign?: (request: OutgoingRequest, secret: string, sentAt: Date) => OutgoingRequest;
  /** For public-key schemes: generates a test key pair in the formats that `verify` and `sign` accept. */
  generateKeys?: () => { publicKey: string; privateKey: string };
}
