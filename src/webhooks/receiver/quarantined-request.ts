import { packFields, unpackFields } from '../common/byte-fields.js';
import type { Source } from '../interfaces/source.interface.js';
import { getRegisteredUrl } from '../providers/core/registered-url.js';
import { WebhookRequest } from '../providers/core/request.js';
import type { WebhookHeaders } from '../providers/core/types.js';
import type { QuarantineRow } from '../repositories/quarantine.repository.js';
import { digestCredentials, restoreCredentials } from './credential-digests.js';
import type { Delivery } from './delivery.js';

interface RequestHead {
  method: string;
  url: string;
  tenant?: string;
  headers: WebhookHeaders;
}

/** Serializes the request, with digests in place of its static credentials. */
export function serializeDelivery({ source, tenant, request, compressed }: Delivery, requestKey: string): Buffer {
  const { definition } = source.provider;
  // A registered URL can have the form https://user:password@host.
  const publicUrl = request.url.replace(/^(\w+:\/\/)[^/?]*@/, '$1');
  const raw = { url: publicUrl, headers: request.headers, body: request.body };
  const { url, headers, body } = digestCredentials(definition, raw, requestKey);
  const head: RequestHead = { method: request.method, url, tenant, headers };
  // The compressed bytes would still hold a credential field.
  return packFields([JSON.stringify(head), body, definition.staticCredential?.fields ? null : (compressed ?? null)]);
}

/** Rebuilds the request under the source's current secrets and `publicUrl`, with its original arrival time. */
export async function deserializeDelivery(
  source: Source,
  row: QuarantineRow,
  content: Buffer,
): Promise<Pick<Delivery, 'source' | 'tenant' | 'request' | 'compressed'> & { secrets: string[] }> {
  const { provider } = source;
  const [head, storedBody, compressed] = unpackFields(content, 3) as [Buffer, Buffer, Buffer | null];
  const { method, tenant, ...stored } = JSON.parse(head.toString()) as RequestHead;
  const secrets = await provider.getSecrets(tenant);
  const raw = { ...stored, body: storedBody };
  const { url, headers, body } = restoreCredentials(provider.definition, raw, row.request_key, secrets);
  const publicUrl = getRegisteredUrl(provider, tenant, url) ?? url;
  const request = new WebhookRequest(method, publicUrl, headers, body, row.received_at.getTime());
  return { source, tenant, request, compressed: compressed ?? undefined, secrets };
}
