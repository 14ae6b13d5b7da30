import { randomInt, randomUUID } from 'node:crypto';
import { getValueAt, withValueAt } from './fields.js';
import { decodeText } from './charset.js';
import { parseJson } from './json.js';
import type { EventFields, OutgoingRequest, SampleEvent } from './types.js';

/** For samples whose id depends on their time, so that equal ids produce equal events. */
export const SAMPLE_TIME = new Date('2026-01-01T00:00:00Z');

const encodeJson = (payload: unknown): Buffer => Buffer.from(JSON.stringify(payload));

export function jsonRequest(url: string, payload: unknown, headers: Record<string, string> = {}): OutgoingRequest {
  return {
    method: 'POST',
    url,
    headers: { 'content-type': 'application/json', ...headers },
    body: encodeJson(payload),
  };
}

/** Encodes an array as a repeated field. */
export function toForm(fields: unknown): URLSearchParams {
  const pairs = Object.entries(fields ?? {}).flatMap(([name, value]) =>
    [value].flat().map((item): [string, string] => [name, typeof item === 'string' ? item : JSON.stringify(item)]),
  );
  return new URLSearchParams(pairs);
}

export function createFormRequest(url: string, fields: unknown): OutgoingRequest {
  const headers = { 'content-type': 'application/x-www-form-urlencoded' };
  return { method: 'POST', url, headers, body: Buffer.from(toForm(fields).toString()) };
}

export function withHeaders(request: OutgoingRequest, headers: Record<string, string>): OutgoingRequest {
  return { ...request, headers: { ...request.headers, ...headers } };
}

export function withQueryParameter(request: OutgoingRequest, name: string, value: string): OutgoingRequest {
  const url = new URL(request.url);
  url.searchParams.set(name, value);
  return { ...request, url: url.href };
}

/** For schemes that put their signature in the JSON body. */
export function withJson(
  request: OutgoingRequest,
  transform: (body: EventFields['payload']) => unknown,
): OutgoingRequest {
  return { ...request, body: encodeJson(transform(parseJson(decodeText(request.body)))) };
}

export function generateId(prefix = ''): string {
  return prefix + randomUUID().replaceAll('-', '');
}

export function generateNumericId(): number {
  return randomInt(2 ** 47);
}

/** The dotted paths of an event's id and type in its payload. */
export interface FieldPaths {
  id?: string;
  type?: string;
  /** For an id that is made from several fields, of which `id` is one. */
  getCompositeId?: (fields: Pick<EventFields, 'payload'>) => string | undefined;
}

/** Returns `payload`, or else `sample`, with `id` and `type` set at `paths`. Generates an id if there is none. */
export function fill({ id, type, payload }: SampleEvent, sample: object, paths: FieldPaths): EventFields['payload'] {
  let filled: unknown = payload ?? sample;
  if (paths.type)
    filled = withValueAt(filled, paths.type, type ?? getValueAt(filled, paths.type) ?? getValueAt(sample, paths.type));
  if (!paths.id || (id !== undefined && id === paths.getCompositeId?.({ payload: filled }))) return filled;
  const payloadId = getValueAt(filled, paths.id);
  // A stored event's id is a string, even where its payload has a number.
  return withValueAt(
    filled,
    paths.id,
    typeof payloadId === 'number' && String(payloadId) === id ? payloadId : (id ?? payloadId ?? generateId()),
  );
}

/** Sets the fields from which a provider's type is derived, unless they already produce `type`. */
export function withOutcome(
  payload: unknown,
  type: string | undefined,
  getType: (fields: Pick<EventFields, 'payload'>) => string | undefined,
  outcomes: Record<string, object>,
): unknown {
  if (type === undefined || type === getType({ payload })) return payload;
  if (!Object.hasOwn(outcomes, type)) {
    throw new Error(`This provider has no type "${type}". It has: ${Object.keys(outcomes).join(', ')}.`);
  }
  return { ...(payload as object), ...outcomes[type] };
}
