import { createHmac } from 'node:crypto';
import type { ProviderDefinition, WebhookHeaders } from '../providers/core/types.js';

// A static credential stays valid, so a quarantined request holds a placeholder with its digest instead. To verify
// the request again, each placeholder that matches a current secret is replaced with that secret.

export interface RawRequest {
  /** The path and query. */
  url: string;
  headers: WebhookHeaders;
  body: Buffer;
}

const TOKEN_NAME = /token|secret|passw|api[-_]?key/;
/** Credentials of proxies, browsers and other providers. */
const CREDENTIAL_HEADER =
  /authoriz|authenticat|cookie|token|secret|passw|credential|session|jwt|oidc|assertion|api_?key|verif-hash|(^|[-_])(auth|(?<!idempotency-)key)$/;
/** Proxies copy the URL into headers, so this applies to header values too. */
const QUERY_CREDENTIAL =
  /([?&](?:hub\.verify_|(?:access|auth)[-_]?)?(?:token|secret|password|api[-_]?key)=)([^&#\s]+)/gi;
const AUTH_SCHEME = /^(basic|bearer) /i;
const JWT_BEARER = /^bearer eyJ[\w-]*\.[\w-]+\.[\w-]+$/i;
const PLACEHOLDER = /\{\{digest:[\w-]{43}\}\}/g;
/** Bounds the hashing that one unverified request can cause. */
const MAX_DIGESTS = 64;

const createPlaceholder = (token: string | Buffer, salt: string): string =>
  `{{digest:${createHmac('sha256', salt).update(token).digest('base64url')}}}`;

/** Returns the text that precedes the token in a header, or `undefined` if the header holds no static credential. */
function getTokenPrefix(definition: ProviderDefinition, name: string, value: string): string | undefined {
  const { staticCredential, signatureHeaders, sign } = definition;
  const declared = staticCredential?.headers;
  if (declared && Object.hasOwn(declared, name)) {
    const prefix = declared[name] as string;
    return value.toLowerCase().startsWith(prefix.toLowerCase()) ? prefix : '';
  }
  const scheme = AUTH_SCHEME.exec(value)?.[0] ?? '';
  if (!signatureHeaders.includes(name)) return CREDENTIAL_HEADER.test(name) ? scheme : undefined;
  // A custom provider may compare a token without declaring it.
  const isToken = scheme ? !JWT_BEARER.test(value) : TOKEN_NAME.test(name) && !sign && !staticCredential;
  return isToken ? scheme : undefined;
}

function decodeJsonString(literal: string): string {
  try {
    return JSON.parse(Buffer.from(literal, 'latin1').toString()) as string;
  } catch {
    return literal;
  }
}

/** Latin-1 maps each byte to one character, so the bytes outside the matches are unchanged. */
const editBytes = (bytes: Buffer, edit: (text: string) => string): Buffer =>
  Buffer.from(edit(bytes.toString('latin1')), 'latin1');

function mapHeaders(headers: WebhookHeaders, map: (value: string, name: string) => string): WebhookHeaders {
  return Object.fromEntries(Object.entries(headers).map(([name, value]) => [name, map(String(value), name)]));
}

/** Replaces each static credential in `request` with a placeholder. `salt` is unique to the request. */
export function digestCredentials(definition: ProviderDefinition, request: RawRequest, salt: string): RawRequest {
  const placeholders = new Map<string, string>();
  const digest = (token: string, decode: (token: string) => string | Buffer): string =>
    placeholders.get(token) ??
    (placeholders.size < MAX_DIGESTS ? placeholders.getOrInsert(token, createPlaceholder(decode(token), salt)) : '');
  const decodeQueryValue = (token: string): string => new URLSearchParams(`value=${token}`).get('value') ?? '';
  const digestQuery = (text: string): string =>
    text.replace(QUERY_CREDENTIAL, (_match, start: string, token: string) => start + digest(token, decodeQueryValue));

  let { body } = request;
  for (const field of definition.staticCredential?.fields ?? []) {
    const pattern = new RegExp(`("${RegExp.escape(field)}"\\s{0,64}:\\s{0,64})("(?:[^"\\\\]|\\\\.){0,4096}")`, 'g');
    body = editBytes(body, (text) =>
      text.replace(
        pattern,
        (_match, start: string, literal: string) => `${start}"${digest(literal, decodeJsonString)}"`,
      ),
    );
  }
  const url = digestQuery(request.url);
  const headers = mapHeaders(request.headers, (value, name) => {
    const prefix = getTokenPrefix(definition, name, value);
    if (prefix === undefined) return digestQuery(value);
    // Node.js decodes a header's bytes as Latin-1.
    return prefix + digest(value.slice(prefix.length), (token) => Buffer.from(token, 'latin1'));
  });
  return { url, headers, body };
}

/** Replaces each placeholder that matches one of `secrets`. The others remain, and fail verification. */
export function restoreCredentials(
  { staticCredential }: ProviderDefinition,
  { url, headers, body }: RawRequest,
  salt: string,
  secrets: readonly string[],
): RawRequest {
  const candidates = secrets.flatMap((secret) => [
    secret,
    Buffer.from(secret).toString('base64'),
    staticCredential?.deriveToken?.(secret, body) ?? secret,
  ]);
  const tokens = new Map(candidates.map((token) => [createPlaceholder(token, salt), token]));
  const restore = (text: string, encode: (token: string) => string): string =>
    text.replace(PLACEHOLDER, (placeholder) => {
      const token = tokens.get(placeholder);
      return token === undefined ? placeholder : Buffer.from(encode(token)).toString('latin1');
    });
  const encodeJsonString = (token: string): string => JSON.stringify(token).slice(1, -1);
  return {
    url: restore(url, encodeURIComponent),
    // Restoring a copy of the URL would put the secret into a header that is stored with the event.
    headers: mapHeaders(headers, (value) => (value.includes('={{digest:') ? value : restore(value, String))),
    body: staticCredential?.fields ? editBytes(body, (text) => restore(text, encodeJsonString)) : body,
  };
}
