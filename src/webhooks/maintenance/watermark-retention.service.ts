import { Injectable } from '@nestjs/common';
import type { EventSelection } from '../repositories/event-mutation.repository.js';
import { PRUNE_BATCH_SIZE, RetentionRepository } from '../repositories/retention.repository.js';
import { WatermarkRetentionRepository } from '../repositories/watermark-retention.repository.js';
import { runInBatches } from './run-in-batches.js';

/** Deletes watermarks together with the last event of their ordering key. */
@Injectable()
export class WatermarkRetentionService {
  constructor(
    private readonly repository: RetentionRepository,
    private readonly watermarks: WatermarkRetentionRepository,
  ) {}

  /** Deletes the selected rows, and the watermarks of the keys that then have no row. Returns the row count. */
  async pruneRowsAndWatermarks(selection: EventSelection, skipStaleNames: readonly string[]): Promise<number> {
    const events = skipStaleNames.length > 0 ? await this.watermarks.readKeyedEvents(selection.ids) : [];
    const nameLists: string[][] = [];
    for (const name of skipStaleNames) nameLists.push(await this.watermarks.linkWatermarks(events, name));
    const rowCount = await this.repository.pruneRows(selection);
    for (const names of nameLists) await this.watermarks.deleteOrphanedWatermarks(names);
    return rowCount;
  }

  /**
   * Checks every watermark, including those of `skipStale` names that this process lacks and those whose rows another
   * version deleted. A format-1 watermark that matches no row may have such a name, so it is deleted only when it is
   * older than `cutoffMs` and than every stored event with a key, none of which it can then make stale.
   */
  async pruneAllWatermarks(skipStaleNames: readonly string[], cutoffMs: number, signal: AbortSignal): Promise<void> {
    let unlinkedCutoffMs: number | undefined;
    if (await this.watermarks.hasUnlinkedWatermarks()) {
      let afterId = 0;
      await runInBatches(signal, async () => {
        const { events, lastId } = await this.watermarks.scanKeyedEvents(afterId);
        for (const name of skipStaleNames) await this.watermarks.linkWatermarks(events, name);
        unlinkedCutoffMs = Math.min(unlinkedCutoffMs ?? cutoffMs, ...events.map((event) => event.occurredAtMs));
        afterId = lastId ?? afterId;
        return lastId !== undefined;
      });
    }
    let afterName = '';
    await runInBatches(signal, async () => {
      const names = await this.watermarks.listWatermarkNames(afterName);
      await this.watermarks.deleteOrphanedWatermarks(names, unlinkedCutoffMs);
      afterName = names.at(-1) ?? afterName;
      return names.length === PRUNE_BATCH_SIZE;
    });
  }
}
