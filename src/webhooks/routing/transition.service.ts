import { Injectable } from '@nestjs/common';
import { isShortened } from '../common/index-keys.js';
import { sleep } from '../common/time.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import type { Database } from '../database/database.js';
import { DatabaseService } from '../database/database.service.js';
import { CipherService, containsCiphertext } from '../encryption/cipher.service.js';
import { decryptProgress, encryptLastError, encryptProgress } from '../encryption/error-texts.js';
import { MissingKeyError } from '../errors/encryption.errors.js';
import type { Job } from '../events/job.js';
import { getEntryListKey, LIST_KIND, parseLaneId } from '../events/job-lists.js';
import { getLastError } from '../events/progress.js';
import { describeLoadFailure, parseEnvelope } from '../events/stored-event.js';
import { WorkNotifier } from '../events/work-notifier.js';
import { EventRepository } from '../repositories/event.repository.js';
import {
  TransitionRepository,
  type BuildFollowUps,
  type EventSnapshot,
  type EventWrite,
} from '../repositories/transition.repository.js';
import { TelemetryService } from '../telemetry/telemetry.service.js';
import { buildEventWrite } from './build-event-write.js';
import { adoptFormat1State, createDraft, type EventDraft } from './event-draft.js';
import type { RegistrySnapshot } from './registry-snapshot.js';
import { RegistryService } from './registry.service.js';
import { routeEvent } from './route-event.js';

const MAX_WRITE_ATTEMPTS = 20;

export const PARKED_EXPLANATION =
  'because workers of one group have different handlers. That is expected during a deploy. If they are different programs, give each its own worker.group.';

/** Changes a draft, and returns false to leave the event as it is. It is called again if the event changed meanwhile. */
export type Mutation = (draft: EventDraft, registry: RegistrySnapshot) => boolean;

export interface TransitionOptions {
  /** Default: the worker's connections. */
  db?: Database;
  buildFollowUps?: BuildFollowUps;
  dryRun?: boolean;
}

interface PendingWrite {
  draft: EventDraft;
  write: EventWrite;
}

/** The lists in which other jobs may be waiting for this one to finish or leave. */
function getDependentLists({ lane, key_hash: key, chain_key: chainKey, concurrency_key: limitKey }: Job): string[] {
  const listKeys: string[] = [];
  if (key !== null) listKeys.push(LIST_KIND.orderingKey + key);
  if (limitKey !== null) listKeys.push(LIST_KIND.concurrency + parseLaneId(lane).queueId + limitKey);
  if (chainKey !== null)
    listKeys.push(
      (chainKey === key ? LIST_KIND.strictOrder : LIST_KIND.debounce + parseLaneId(lane).queueId) + chainKey,
    );
  return listKeys;
}

function returnMissingKey(error: unknown): MissingKeyError {
  if (error instanceof MissingKeyError) return error;
  throw error;
}

/**
 * The only way in which an event's status, progress and set of jobs change: read them, change them in memory, route
 * the event, and write the result on condition that nothing else has changed them.
 */
@Injectable()
export class TransitionService {
  constructor(
    private readonly database: DatabaseService,
    private readonly repository: TransitionRepository,
    private readonly events: EventRepository,
    private readonly registry: RegistryService,
    private readonly notifier: WorkNotifier,
    private readonly cipher: CipherService,
    private readonly telemetry: TelemetryService,
    private readonly logger: WebhooksLogger,
  ) {}

  /** Returns how many events `mutate` accepted. */
  async applyTransition(ids: readonly number[], mutate: Mutation, options: TransitionOptions = {}): Promise<number> {
    const { db = this.database.worker, buildFollowUps, dryRun } = options;
    let remaining = [...new Set(ids)];
    let count = 0;
    for (let attempt = 1; remaining.length > 0; attempt++) {
      if (attempt > MAX_WRITE_ATTEMPTS)
        throw new Error(`event ${remaining[0]} changed during ${MAX_WRITE_ATTEMPTS} attempts to update it`);
      if (attempt > 2) await sleep(Math.random() * 5 * attempt);
      const [registry, snapshots] = await Promise.all([
        this.registry.getSnapshot(),
        this.repository.readSnapshots(db, remaining),
      ]);
      const found = new Set(snapshots.map(({ event }) => event.id));
      if (found.size < remaining.length && !dryRun)
        await this.repository.deleteJobs(
          db,
          remaining.filter((id) => !found.has(id)),
        );

      const pending: PendingWrite[] = [];
      for (const snapshot of snapshots) {
        const draft = await this.loadDraft(snapshot);
        decryptProgress(this.cipher, draft.event, draft.progress);
        adoptFormat1State(draft, registry);
        if (mutate(draft, registry)) pending.push({ draft, write: this.routeDraft(draft, registry) });
      }
      if (dryRun) return pending.length;
      remaining = await this.write(db, pending, buildFollowUps);
      count += pending.length - remaining.length;
    }
    return count;
  }

  /** Finishes events from drafts that their claims provided, without a read. Returns the row ids of those that had changed. */
  finishEvents(drafts: readonly EventDraft[]): Promise<number[]> {
    for (const { event, progress } of drafts) decryptProgress(this.cipher, event, progress);
    return this.write(
      this.database.worker,
      drafts.map((draft) => ({ draft, write: buildEventWrite(draft, undefined, 0) })),
    );
  }

  /** The envelope is read only for the few events whose type is shortened or that are unparsed. */
  private async loadDraft(snapshot: EventSnapshot): Promise<EventDraft> {
    const { id, type, event_id: eventId } = snapshot.event;
    const needsEnvelope = isShortened(type) || (type === 'unknown' && eventId.startsWith('unread:'));
    const row = needsEnvelope ? await this.events.readEvent(id).catch(returnMissingKey) : undefined;
    // The executor waits for the key, and then has the event routed again if its exact type has other handlers.
    if (row instanceof MissingKeyError) return createDraft(snapshot, type, !isShortened(type));
    try {
      const envelope = row && parseEnvelope(row);
      return createDraft(snapshot, envelope?.exact?.type ?? type, envelope?.unread !== undefined);
    } catch (error) {
      return { ...createDraft(snapshot, type, false, { handlers: [] }), loadError: describeLoadFailure(error) };
    }
  }

  private routeDraft(draft: EventDraft, registry: RegistrySnapshot): EventWrite {
    const nowMs = draft.snapshot.details?.nowMs ?? 0;
    if (draft.isDiscarded || draft.isSealed || draft.loadError) return buildEventWrite(draft, undefined, nowMs);
    if (registry.isEmpty) return buildEventWrite(draft, undefined, nowMs, true);
    return buildEventWrite(draft, routeEvent(draft, registry, nowMs), nowMs);
  }

  /** Returns the row ids of the events that had changed since they were read. */
  private async write(
    db: Database,
    pending: readonly PendingWrite[],
    buildFollowUps?: BuildFollowUps,
  ): Promise<number[]> {
    if (pending.length === 0) return [];
    const written = await this.repository.writeEvents(
      db,
      pending.map(({ write }) => this.encryptWrite(write)),
      buildFollowUps,
    );
    const listKeys: string[] = [];
    for (const { draft, write } of pending) {
      if (!written.has(draft.event.id)) continue;
      this.reportWrite(draft, write);
      if (write.isUnrouted) listKeys.push(LIST_KIND.unrouted);
      else if (draft.snapshot.details?.isInKeyQueue) listKeys.push(LIST_KIND.orderingKey + draft.event.key_hash);
      for (const { ordinal } of write.deletedJobs) listKeys.push(...getDependentLists(draft.jobs.get(ordinal) as Job));
      for (const job of write.insertedJobs) {
        if (job.state === 'ready') listKeys.push(getEntryListKey(job.lane, job.hasKeyFunctions));
        else if (job.state === 'delayed') this.notifier.emit('due', job.dueInMs ?? 0);
      }
    }
    this.notifier.notifyLists(listKeys);
    return pending.map(({ draft }) => draft.event.id).filter((id) => !written.has(id));
  }

  private encryptWrite(write: EventWrite): EventWrite {
    const { cipher } = this;
    const { lastError, snapshot } = write;
    // A text that was derived from a message whose key is missing is unreadable, so the stored one is kept.
    const readableError = lastError && containsCiphertext(lastError) ? undefined : lastError;
    return {
      ...write,
      progress: encryptProgress(cipher, snapshot.event, write.progress),
      lastError: readableError && encryptLastError(cipher, snapshot.event, readableError),
    };
  }

  private reportWrite({ event, progress, loadError }: EventDraft, { status, insertedJobs }: EventWrite): void {
    const isFinal = status === 'succeeded' || status === 'unhandled' || status === 'dead';
    if (isFinal && status !== event.status)
      this.telemetry.recordFinished(event, status, loadError ?? getLastError(progress) ?? '');
    const parked = insertedJobs
      .map(({ ordinal }) => progress.handlers[ordinal])
      .find((entry) => entry?.state === 'parked');
    if (!parked) return;
    this.logger.warn(
      `parked ${parked.name}`,
      `Parked the job of ${parked.name} for event ${event.id}, ${PARKED_EXPLANATION}`,
    );
  }
}
