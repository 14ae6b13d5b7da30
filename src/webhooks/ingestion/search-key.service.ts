import { Inject, Injectable } from '@nestjs/common';
import { getErrorMessage, tryRead } from '../common/text.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import { CipherService } from '../encryption/cipher.service.js';
import type { Content } from '../events/content.js';
import { parseEnvelope, parsePayload } from '../events/stored-event.js';
import type { Source } from '../interfaces/source.interface.js';
import { asText } from '../providers/core/fields.js';
import type { EventFields } from '../providers/core/types.js';

const MAX_SEARCH_KEYS = 100;

/** Calls the sources' `searchKeys` functions. */
@Injectable()
export class SearchKeyService {
  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly cipher: CipherService,
    private readonly log: WebhooksLogger,
  ) {}

  /** Returns the `search_digests` column: the concatenated digests of the event's distinct keys. Never throws. */
  computeSearchDigests({ name, provider }: Source, fields: EventFields): string | null {
    const getSearchKeys = provider.options.searchKeys ?? provider.definition.searchKeys;
    if (!getSearchKeys) return null;
    const warn = (problem: string): void => this.log.warn(`searchKeys ${name}`, `searchKeys of "${name}" ${problem}`);
    try {
      const values: unknown = getSearchKeys(fields) ?? [];
      if (!Array.isArray(values)) {
        // The rejection of an async function would otherwise end the process.
        Promise.resolve(values).catch(() => undefined);
        throw new TypeError('it must return an array');
      }
      const keys = [...new Set(values.flatMap((value) => asText(value) ?? []))];
      if (keys.length > MAX_SEARCH_KEYS)
        warn(`returned ${keys.length} keys. The first ${MAX_SEARCH_KEYS} are indexed.`);
      const digests = keys.slice(0, MAX_SEARCH_KEYS).map((key) => this.cipher.digestSearchKey(key));
      return digests.join('') || null;
    } catch (error) {
      warn(`failed, so the event has no search keys: ${getErrorMessage(error)}`);
      return null;
    }
  }

  /** Like `computeSearchDigests`, for the decrypted content of a stored event or conflict. */
  recomputeSearchDigests(sourceName: string, type: string, content: Content): string | null {
    const source = this.settings.sources.get(sourceName);
    const envelope = tryRead(() => parseEnvelope(content));
    if (!source || !envelope || envelope.unread) return null;
    const payload = tryRead(() => parsePayload(content));
    return this.computeSearchDigests(source, {
      type: envelope.exact?.type ?? type,
      headers: envelope.headers,
      payload,
    });
  }

  hasSearchKeys(sourceName: string): boolean {
    const provider = this.settings.sources.get(sourceName)?.provider;
    return Boolean(provider?.options.searchKeys ?? provider?.definition.searchKeys);
  }
}
