import { Injectable } from '@nestjs/common';
import type { StandardSchemaV1 } from '@standard-schema/spec';
import { DatabaseService } from '../database/database.service.js';
import { CipherService } from '../encryption/cipher.service.js';
import { getRowContext } from '../encryption/contexts.js';
import { MissingKeyError } from '../errors/encryption.errors.js';
import { PermanentFailure } from '../errors/handler.errors.js';
import { MissingContentError, type Content, type Envelope } from '../events/content.js';
import type { ClaimedEvent } from '../events/job.js';
import { describeLoadFailure, parseEnvelope, parsePayload, toWebhook } from '../events/stored-event.js';
import type { Webhook } from '../interfaces/webhook.interface.js';
import { loadChunks } from '../repositories/chunks.js';
import type { Handler } from './handler-registry.service.js';

export interface LoadedContent extends Content {
  parsedEnvelope: Envelope;
}

/** The event could not be read because of a transient failure, such as a database timeout. It uses no attempt. */
export class TransientLoadError extends Error {
  override name = 'TransientLoadError';
}

function parseStored<Value>(parse: () => Value): Value {
  try {
    return parse();
  } catch (error) {
    throw new (error instanceof MissingKeyError ? TransientLoadError : PermanentFailure)(describeLoadFailure(error));
  }
}

async function validatePayload(schema: StandardSchemaV1, payload: unknown): Promise<unknown> {
  const result = await schema['~standard'].validate(payload);
  if (!result.issues) return result.value;
  const reasons = result.issues.slice(0, 10).map(({ path = [], message }) => {
    const location = path.map((part) => String(typeof part === 'object' ? part.key : part)).join('.');
    return location ? `${location}: ${message}` : message;
  });
  throw new PermanentFailure(`The payload does not match the schema. ${reasons.join('; ')}`);
}

/** Turns a stored event into a handler's argument. Content that is missing or corrupt is a `PermanentFailure`. */
@Injectable()
export class EventLoaderService {
  constructor(
    private readonly database: DatabaseService,
    private readonly cipher: CipherService,
  ) {}

  async loadContent(event: ClaimedEvent): Promise<LoadedContent> {
    const stored = event.chunks > 0 ? await this.loadChunks(event) : event;
    const content = parseStored(() => this.cipher.decryptContent(stored, getRowContext('events', event)));
    return { ...content, parsedEnvelope: parseStored(() => parseEnvelope(content)) };
  }

  async createWebhook({ schema }: Handler, event: ClaimedEvent, content: LoadedContent): Promise<Webhook> {
    const payload = parseStored(() => parsePayload(content));
    return toWebhook(event, content.parsedEnvelope, schema ? await validatePayload(schema, payload) : payload);
  }

  private loadChunks({ id, chunks }: ClaimedEvent): Promise<Content> {
    return loadChunks(this.database.worker, id, chunks).catch((error: unknown) => {
      throw new (error instanceof MissingContentError ? PermanentFailure : TransientLoadError)(
        describeLoadFailure(error),
      );
    });
  }
}
