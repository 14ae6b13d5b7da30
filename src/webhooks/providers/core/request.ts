import { hash } from 'node:crypto';
import { checkEventCount } from './event-limit.js';
import { decodeForm, decodeText, getDeclaredCharset, getFormCharset, getTextCharset } from './charset.js';
import { createLimitError, parseJson, parseUnverifiedJson } from './json.js';
import { UnverifiableRequestError } from './signatures.js';
import type { EventDraft, EventFields, WebhookHeaders } from './request-types.js';

/** Some schemes sort a form's fields before the signature is verified. */
const MAX_FORM_FIELDS = 10_000;
const MAX_UNVERIFIED_BYTES = 2 * 1024 * 1024;

/** Returns the fallback id for an event without a provider-assigned id. */
export function hashContent(content: string | Buffer): string {
  return `sha256:${hash('sha256', content)}`;
}

/** Splits `url` without the normalization that `URL` applies, because both parts may be signed. */
export function splitUrl(url: string): { base: string; query: string } {
  const start = url.indexOf('?');
  return start < 0 ? { base: url, query: '' } : { base: url.slice(0, start), query: url.slice(start + 1) };
}

/** The request that is passed to a provider. The body is parsed at most once, and within limits until it is verified. */
export class WebhookRequest {
  private parsed?: { json: unknown; isUtf8: boolean };
  private fields?: URLSearchParams;
  private digest?: string;
  private isVerified = false;

  constructor(
    readonly method: string,
    /** The full public URL, query included. */
    readonly url: string,
    readonly headers: WebhookHeaders,
    readonly body: Buffer,
    /** In epoch milliseconds. Check expiry times against this, since a quarantined request is verified later. */
    readonly receivedAt = Date.now(),
  ) {}

  /** The query as it was sent, without the `?`. */
  get query(): string {
    return splitUrl(this.url).query;
  }

  /** The bytes that carry the event, which for a GET are its query. */
  get content(): Buffer {
    return this.method === 'GET' ? Buffer.from(this.query) : this.body;
  }

  get bodyHash(): string {
    return (this.digest ??= hashContent(this.content));
  }

  /** Decided by the bytes, since the content type is unsigned and often wrong. UTF-16 adds NUL bytes and a BOM. */
  get looksLikeJson(): boolean {
    return /^[\s\uFFFD]*[{[]/.test(this.body.toString('utf8', 0, 1024).replaceAll('\0', ''));
  }

  /** Lifts the limits on parsing. A `verify` function that parses the body after checking its signature calls this first. */
  markVerified(): void {
    this.isVerified = true;
  }

  json(): EventFields['payload'] {
    if (this.parsed) return this.parsed.json;
    this.checkUnverifiedSize();
    const charset = getTextCharset(this.body, this.headers['content-type']);
    const json = (this.isVerified ? parseJson : parseUnverifiedJson)(decodeText(this.body, charset));
    this.parsed = { json, isUtf8: charset === undefined };
    return json;
  }

  /** Returns one event for each element of a JSON array. Any other JSON is one event. */
  batch(): EventDraft[] {
    const body: unknown = this.json();
    if (Array.isArray(body)) checkEventCount(body.length);
    return Array.isArray(body)
      ? body.map((payload: unknown, position) => ({ payload, position }))
      : [{ payload: body }];
  }

  /** The fields of a form body, or of the query of a GET. */
  form(): URLSearchParams {
    if (this.fields) return this.fields;
    this.checkUnverifiedSize();
    const text = decodeForm(this.content, getFormCharset(this.content, this.headers['content-type']));
    if (text.split('&', MAX_FORM_FIELDS + 1).length > MAX_FORM_FIELDS)
      throw new UnverifiableRequestError(`it has over ${MAX_FORM_FIELDS} fields`);
    return (this.fields = new URLSearchParams(text));
  }

  /** Returns the body's text if it depends on the declared charset. Throws if the body is invalid in that charset. */
  getCharsetDependentText(): string | undefined {
    if (getDeclaredCharset(this.headers['content-type']) === undefined) return undefined;
    const { body, looksLikeJson } = this;
    const charset = (looksLikeJson ? getTextCharset : getFormCharset)(body, this.headers['content-type']);
    return charset && (looksLikeJson ? decodeText : decodeForm)(body, charset);
  }

  /** Whether `value` is the whole body as UTF-8 JSON, and so need not be stored beside it. */
  isJsonBody(value: unknown): boolean {
    return this.parsed !== undefined && this.parsed.isUtf8 && this.parsed.json === value;
  }

  private checkUnverifiedSize(): void {
    if (!this.isVerified && this.body.length > MAX_UNVERIFIED_BYTES)
      throw createLimitError(`${MAX_UNVERIFIED_BYTES} bytes`);
  }
}
