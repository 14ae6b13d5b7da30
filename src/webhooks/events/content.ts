/** The metadata that is stored with an event, besides its indexed columns. */
export interface Envelope {
  headers: Record<string, string>;
  /** The original values, if one of them differs from its index key. */
  exact?: { id: string; type: string; tenant?: string; orderingKey?: string };
  /** Set for an unparsed request, so that it can be parsed again. The name is part of the storage format. */
  unread?: { method: string };
  /** The trace id, span id and flags of the request's span. */
  trace?: [string, string, number];
}

/** `payload` is JSON, and is null where it would only repeat `body`. */
export interface Content {
  envelope: string | null;
  payload: string | null;
  body: Buffer | null;
}

export const NO_CONTENT: Content = { envelope: null, payload: null, body: null };

export const CONTENT_PARTS = ['envelope', 'payload', 'body'] as const;

/** Even as hex, this stays far below the packet limit of a server with default settings. */
export const CHUNK_BYTES = 1024 * 1024;

export interface Chunk {
  part: keyof Content;
  bytes: Buffer;
}

export function getContentBytes({ envelope, payload, body }: Content): number {
  return Buffer.byteLength(envelope ?? '') + Buffer.byteLength(payload ?? '') + (body?.length ?? 0);
}

export function toChunks(content: Content): Chunk[] {
  return CONTENT_PARTS.flatMap((part) => {
    const value = content[part] ?? '';
    const bytes = typeof value === 'string' ? Buffer.from(value) : value;
    return Array.from({ length: Math.ceil(bytes.length / CHUNK_BYTES) }, (_, index) => ({
      part,
      bytes: bytes.subarray(index * CHUNK_BYTES, (index + 1) * CHUNK_BYTES),
    }));
  });
}

export class MissingContentError extends Error {
  override name = 'MissingContentError';
}
