import { Injectable } from '@nestjs/common';
import type { IdleDeadline } from '../common/idle-deadline.js';
import { computeDigest } from '../common/index-keys.js';
import { EventWriterService } from '../ingestion/event-writer.service.js';
import type { Authentication } from '../providers/core/provider.js';
import { WebhookRequest } from '../providers/core/request.js';
import type { VerificationFailure } from '../providers/core/types.js';
import type { Delivery } from './delivery.js';

const REPLAYED: VerificationFailure = {
  valid: false,
  reason: 'replay',
  detail: 'its signature was already used for another payload',
};

/** Verifies live and quarantined requests. */
@Injectable()
export class VerifierService {
  constructor(private readonly writer: EventWriterService) {}

  /** `knownSecrets` replaces the secret lookup. Rejects if no verdict can be reached. */
  async verifyRequest(
    { source, tenant, request, compressed }: Pick<Delivery, 'source' | 'tenant' | 'request' | 'compressed'>,
    deadline: IdleDeadline,
    knownSecrets?: readonly string[],
  ): Promise<Authentication> {
    const { provider } = source;
    const secrets = knownSecrets ?? (await provider.getSecrets(tenant));
    let verdict = await provider.authenticate(request, secrets);
    // A signature inside the body covers only some of the bytes, so it does not authenticate the decompressed body.
    if (!verdict.valid && verdict.reason === 'signature' && compressed && provider.definition.signatureHeaders.length) {
      const { method, url, headers, receivedAt } = request;
      verdict = await provider.authenticate(new WebhookRequest(method, url, headers, compressed, receivedAt), secrets);
    }
    if (!verdict.valid || verdict.singleUse === undefined) return verdict;
    // The record is not scoped by source or tenant, since several of them can share a secret.
    const { token, content } = verdict.singleUse;
    const contentDigest = content === undefined ? request.bodyHash : computeDigest(content);
    const firstDigest = await this.writer.insertIdempotencyRecord(
      computeDigest('signature', provider.definition.name, token),
      contentDigest,
      deadline,
    );
    return firstDigest === contentDigest ? verdict : REPLAYED;
  }
}
