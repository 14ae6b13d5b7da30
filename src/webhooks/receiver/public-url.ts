import type { IncomingMessage } from 'node:http';
import { getRegisteredUrl } from '../providers/core/registered-url.js';
import type { WebhookHeaders } from '../providers/core/types.js';
import type { Target } from './routes.service.js';

const getFirstValue = (header: string | undefined): string | undefined => header?.split(',')[0]?.trim();

/** The URL that the sender used, for the schemes that sign it. */
export function getPublicUrl(target: Target, raw: IncomingMessage & { originalUrl?: string }): string {
  // An Express app that is mounted in another sees only the rest of the path in `url`.
  const url = raw.originalUrl ?? raw.url ?? '';
  const registered = getRegisteredUrl(target.source.provider, target.tenant, url);
  if (registered !== undefined) return registered;
  const headers = raw.headers as WebhookHeaders;
  const scheme = getFirstValue(headers['x-forwarded-proto']) ?? ('encrypted' in raw.socket ? 'https' : 'http');
  const origin = `${scheme}://${getFirstValue(headers['x-forwarded-host']) ?? headers.host ?? headers[':authority']}`;
  // These headers are unsigned, and must not be able to add a query.
  return origin.replaceAll('?', '') + url;
}
