import { Injectable } from '@nestjs/common';
import type { IdleDeadline } from '../common/idle-deadline.js';
import { Semaphore } from '../common/semaphore.js';
import { ConflictRepository, type ConflictSlot } from '../repositories/conflict.repository.js';
import type { NewRow } from '../repositories/event-insert.repository.js';
import { TelemetryService } from '../telemetry/telemetry.service.js';
import { createLookupBatcher } from './lookup-batcher.js';

export const MAX_OPEN_CONFLICTS_PER_EVENT = 100;
const EVENTS_PER_LOOKUP = 100;
const SLOTS = Array.from({ length: MAX_OPEN_CONFLICTS_PER_EVENT }, (_, index) => index);

export class ConflictLimitError extends Error {
  override name = 'ConflictLimitError';

  constructor(originalId: number) {
    super(
      `event ${originalId} has reached the limit of ${MAX_OPEN_CONFLICTS_PER_EVENT} open conflicts. ` +
        'Accept them, or set the id or stableContent option of the source',
    );
  }
}

/** Returns `undefined` if an equal conflict is stored already. Throws `ConflictLimitError` if no slot is free. */
function findFreeSlot(conflicts: ConflictSlot[], originalId: number, contentHash: string): number | undefined {
  if (conflicts.some((conflict) => conflict.content_hash === contentHash)) return undefined;
  const usedSlots = new Set(conflicts.map((conflict) => conflict.slot));
  const slot = SLOTS.find((candidate) => !usedSlots.has(candidate));
  if (slot === undefined) throw new ConflictLimitError(originalId);
  return slot;
}

/** Stores deliveries that have the id of a stored event and different content. */
@Injectable()
export class ConflictRecorderService {
  /** Conflicts are inserted on one connection, which leaves the others to new events. */
  private readonly limiter = new Semaphore(1);
  private readonly slotLookups = createLookupBatcher<number, ConflictSlot[]>(EVENTS_PER_LOOKUP, (originalIds) =>
    this.conflicts.readConflictSlots(originalIds),
  );

  constructor(
    private readonly conflicts: ConflictRepository,
    private readonly telemetry: TelemetryService,
  ) {}

  async record(
    row: NewRow,
    originalId: number,
    contentHash: string,
    deadline: IdleDeadline,
  ): Promise<'conflict' | 'duplicate'> {
    const readFreeSlot = async (): Promise<number | undefined> =>
      findFreeSlot(await this.slotLookups.add({ key: originalId, deadline }), originalId, contentHash);
    // Outside the limiter, so that duplicates and deliveries past the limit share queries.
    if ((await readFreeSlot()) === undefined) return 'duplicate';
    return this.limiter.run(async () => {
      // An iteration repeats only if another process has just used the slot or stored an equal conflict.
      for (let slot = await readFreeSlot(); slot !== undefined; slot = await readFreeSlot()) {
        if (!(await this.conflicts.insertConflict(row, { originalId, contentHash, slot }))) continue;
        this.telemetry.recordConflict({ ...row, id: originalId });
        deadline.recordProgress();
        return 'conflict';
      }
      return 'duplicate';
    });
  }
}
