import { checkEventCount } from './event-limit.js';
import { asText } from './fields.js';
import type { WebhookRequest } from './request.js';
import { maskSecretFields } from './secret-fields.js';
import { createMismatchFailure, MISMATCH, UnverifiableRequestError } from './signatures.js';
import type {
  HttpResponse,
  Awaitable,
  EventDraft,
  EventFields,
  FormerIdentity,
  Outcome,
  PolledEvent,
  ProviderDefinition,
  ProviderEvent,
  ProviderOptions,
  VerificationFailure,
  SecretSource,
  SingleUse,
  VerificationResult,
  WebhookHeaders,
} from './types.js';

const DEFAULT_MAX_BODY_BYTES = 5 * 1024 * 1024;

const DEFAULT_RESPONSES = {
  accepted: { status: 200, json: { received: true } },
  refused: { status: 401, json: { statusCode: 401, message: 'Unauthorized' } },
  tryAgain: { status: 503, json: { statusCode: 503, message: 'Service Unavailable' }, headers: { 'retry-after': '5' } },
} satisfies Record<string, HttpResponse>;

const UNKNOWN_TENANT: VerificationFailure = {
  valid: false,
  reason: 'tenant',
  detail: 'the secret lookup returned no secret for the tenant',
};

const STRAY_SECRET_CHARACTER = /^[\s"']|^(?!-----).*[\s"']$/;

export type Authentication =
  VerificationFailure | { valid: true; handshake?: HttpResponse; singleUse?: SingleUse; signingSecret?: string };

/** Combines a provider's definition with a source's options, and implements the logic that all providers share. */
export class Provider {
  readonly maxBodyBytes: number;
  readonly credential: { option: string; value: SecretSource };

  constructor(
    readonly definition: ProviderDefinition,
    readonly options: ProviderOptions,
  ) {
    if (definition.dedupeByBody) this.options = { ...options, dedupeByBody: options.dedupeByBody ?? true };
    this.maxBodyBytes = options.maxBodyBytes ?? definition.maxBodyBytes ?? DEFAULT_MAX_BODY_BYTES;
    this.credential = definition.credential ?? { option: 'secret', value: options.secret };
  }

  get hasTenantInUrl(): boolean {
    return typeof this.credential.value === 'function';
  }

  get canHaveTenants(): boolean {
    return this.hasTenantInUrl || Boolean(this.options.tenant ?? this.definition.tenant);
  }

  /** Whether its events can have both an ordering key and a time. */
  get supportsSkipStale(): boolean {
    return (['orderingKey', 'occurredAt'] as const).every((field) => this.options[field] ?? this.definition[field]);
  }

  /** Returns the secrets of `tenant`, or an empty array if the tenant is unknown. */
  async getSecrets(tenant: string | undefined): Promise<string[]> {
    const { value } = this.credential;
    const resolved = typeof value === 'function' ? await value({ tenant: tenant ?? '' }) : value;
    // An empty key would let anyone sign.
    const secrets = (Array.isArray(resolved) ? resolved : [resolved]).filter(
      (secret): secret is string => typeof secret === 'string' && secret !== '',
    );
    if (typeof value === 'function') for (const secret of secrets) this.definition.checkCredential?.(secret);
    return secrets;
  }

  /** Rejects only if verification cannot complete, for example if a certificate cannot be fetched. */
  async authenticate(request: WebhookRequest, secrets: readonly string[]): Promise<Authentication> {
    const handshakeResponse = await tryParse(() => this.definition.unsignedHandshake?.(request, secrets));
    if (handshakeResponse)
      return 'valid' in handshakeResponse ? handshakeResponse : { valid: true, handshake: handshakeResponse };
    if (secrets.length === 0) return UNKNOWN_TENANT;

    let rejection = MISMATCH;
    for (const secret of secrets) {
      const result = await this.verify(request, secret, secrets);
      if (result.valid) return this.checkAge(result, request) ?? this.acceptVerified(request, secret, result.singleUse);
      rejection = result;
    }
    const hasStrayCharacter =
      rejection.reason === 'signature' && secrets.some((secret) => STRAY_SECRET_CHARACTER.test(secret));
    return hasStrayCharacter
      ? createMismatchFailure('the secret has white space or a quote at one end, so check how it is set')
      : rejection;
  }

  /** Returns the events of a verified request. Throws if its body cannot be parsed. */
  read(request: WebhookRequest, tenant: string | undefined): ProviderEvent[] {
    request.markVerified();
    const drafts: EventDraft[] = this.definition.events?.(request) ?? [{ payload: request.json() }];
    checkEventCount(drafts.length);
    return drafts.map((draft, index) =>
      this.describe(draft, request.headers, tenant, () => {
        const position = draft.position ?? (drafts.length > 1 ? index : undefined);
        return position === undefined ? request.bodyHash : `${request.bodyHash}:${position}`;
      }),
    );
  }

  /** Derives the id, tenant, ordering key and time of a delivered, polled or ingested event. */
  describe(
    draft: EventDraft,
    headers: WebhookHeaders,
    tenant: string | undefined,
    getFallbackId: () => string,
  ): ProviderEvent {
    const { definition, options } = this;
    const { payload } = draft;
    const type = draft.type ?? asText(definition.type?.({ payload, headers })) ?? 'unknown';
    const fields: EventFields = { payload, type, headers };
    const customId = asText(options.id?.(fields));
    const hasCustomId = customId !== undefined;
    const hasCustomTenant = tenant !== undefined || options.tenant !== undefined;
    return {
      id: customId ?? draft.id ?? asText(definition.id?.(fields)) ?? getFallbackId(),
      idScope: hasCustomId ? undefined : draft.idScope,
      type,
      payload,
      tenant: tenant ?? asText((options.tenant ?? definition.tenant)?.(fields)),
      orderingKey: asText((options.orderingKey ?? definition.orderingKey)?.(fields)),
      occurredAt: toStorableTime((options.occurredAt ?? definition.occurredAt)?.(fields)),
      rank: definition.rank?.(fields),
      formerIdentity: draft.formerIdentity && omitCustomParts(draft.formerIdentity, hasCustomId, hasCustomTenant),
    };
  }

  /** Describes a polled event with the id and type of its delivery, where the payload determines them. */
  describePolled(polled: PolledEvent, tenant: string | undefined): ProviderEvent {
    const { definition, options } = this;
    const { payload, headers = {} } = polled;
    const type = asText(definition.type?.({ payload, headers })) ?? asText(polled.type);
    definition.checkPolled?.({ payload, headers, type: type ?? 'unknown' });
    const event = this.describe({ payload, type }, headers, this.hasTenantInUrl ? tenant : undefined, () => {
      const id = asText(polled.id);
      if (id === undefined) throw new Error('a polled event has no id');
      return id;
    });
    // A user's own list may lack the header that names the tenant in a delivery.
    if (options.reconcile?.fetch && (options.tenant ?? definition.tenant)) event.tenant ??= tenant;
    return event;
  }

  /** Returns the identity of an unparsed request: its body hash, and its event id if a header contains one. */
  getUnparsedIdentity({ bodyHash, headers }: WebhookRequest): string {
    const id = tryParse(() => asText(this.definition.id?.({ payload: undefined, type: 'unknown', headers })));
    return id === undefined ? bodyHash : `${id}:${bodyHash}`;
  }

  /** Returns `payload` without its signatures and credentials, for wherever an event is shown. */
  maskPayload(payload: unknown): unknown {
    const { mask, secretFields } = this.definition;
    const masked = mask ? mask(payload) : payload;
    return secretFields ? maskSecretFields(masked, secretFields) : masked;
  }

  /** False if the raw `body` may contain a signature or a credential. */
  canShowBody(body: Buffer | null): boolean {
    const { mask, secretFields } = this.definition;
    if (mask) return false;
    if (!secretFields) return true;
    const names = secretFields.map((name) => RegExp.escape(name)).join('|');
    // `%22` is the opening quote of a name in URL-encoded JSON. UTF-16 puts NUL bytes between its letters.
    return !new RegExp(`(\\b|%22)(${names})\\b`).test(String(body).replaceAll('\0', ''));
  }

  getResponse(outcome: Outcome, request: WebhookRequest): HttpResponse {
    const { answers } = this.definition;
    const baseOutcome = outcome === 'duplicate' ? 'accepted' : outcome;
    const customResponse = answers?.[outcome] ?? answers?.[baseOutcome];
    return (
      (typeof customResponse === 'function' ? tryParse(() => customResponse(request)) : customResponse) ??
      DEFAULT_RESPONSES[baseOutcome]
    );
  }

  private verify(request: WebhookRequest, secret: string, secrets: readonly string[]): Awaitable<VerificationResult> {
    try {
      return this.definition.verify(request, secret, secrets);
    } catch (error) {
      // A parser's message quotes the body, which may hold a signature.
      const detail =
        error instanceof UnverifiableRequestError
          ? error.message
          : `its body is not in the form of ${this.definition.name}`;
      return { valid: false, reason: 'malformed', detail };
    }
  }

  private async acceptVerified(
    request: WebhookRequest,
    secret: string,
    singleUse: SingleUse | undefined,
  ): Promise<Authentication> {
    request.markVerified();
    singleUse ??= pinDecodedText(request);
    const signingSecret = this.definition.livemode && secret;
    return {
      valid: true,
      singleUse,
      signingSecret,
      handshake: await tryParse(() => this.definition.handshake?.(request, secret)),
    };
  }

  private checkAge(
    { signedAt }: Extract<VerificationResult, { valid: true }>,
    { receivedAt }: WebhookRequest,
  ): VerificationFailure | undefined {
    const tolerance = this.options.toleranceSeconds ?? this.definition.toleranceSeconds;
    if (tolerance === undefined || signedAt === undefined) return undefined;
    // Rounded towards zero, since most senders send timestamps in whole seconds.
    const age = Math.trunc((receivedAt - signedAt) / 1000);
    if (Math.abs(age) <= tolerance) return undefined;
    const ageDescription = age > 0 ? `${age} s old` : `${-age} s in the future`;
    const detail = `the signature is valid, but its timestamp is ${ageDescription} and ${tolerance} s are allowed: check this host's clock`;
    return { valid: false, reason: 'timestamp', detail };
  }
}

/** The charset is unsigned. Under another one, a replayed body could decode to another id and run again. */
function pinDecodedText(request: WebhookRequest): SingleUse | undefined {
  const content = tryParse(() => request.getCharsetDependentText());
  return content === undefined ? undefined : { token: request.bodyHash, content };
}

/** Returns `undefined` if `read` throws, because a malformed body must not cause a server error. */
function tryParse<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

/** An id or tenant that comes from the user's options or the URL is the same in every storage format. */
function omitCustomParts(
  former: FormerIdentity,
  hasCustomId: boolean,
  hasCustomTenant: boolean,
): FormerIdentity | undefined {
  const isCustom: Record<string, boolean> = { id: hasCustomId, idScope: hasCustomId, tenant: hasCustomTenant };
  const changedParts = Object.entries(former).filter(([name]) => !isCustom[name]);
  return changedParts.length > 0 ? Object.fromEntries(changedParts) : undefined;
}

/** A time outside the range of the database columns is treated as unknown. */
function toStorableTime(time: Date | null | undefined): Date | undefined {
  if (time === undefined || time === null) return undefined;
  if (typeof time.getUTCFullYear !== 'function') throw new TypeError('occurredAt must return a Date or undefined');
  const year = time.getUTCFullYear();
  return year >= 1000 && year <= 9999 ? time : undefined;
}

/** Turns a function from options to a definition into a factory for `sources`. */
export function defineProvider<Options = unknown, Credentials = unknown>(
  define: (options: Options & ProviderOptions<Credentials>) => ProviderDefinition,
): (options: Options & ProviderOptions<Credentials>) => Provider {
  return (options) => new Provider(define(options), options);
}
