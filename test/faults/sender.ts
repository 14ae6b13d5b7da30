import { createHmac } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Pool } from 'undici';
import type { Random } from './random.js';

export const KEY_COUNT = 200;
const OTHER_TYPES = ['batched', 'limited'];
const CONCURRENCY = 48;
const TIMEOUT_MS = 2000;
const MAX_ATTEMPTS = 1000;

/** A fifth of the events have no ordering key, and a fifth also set their key's state. */
export function createEvents(count: number, random: Random) {
  return Array.from({ length: count }, (_, id) => ({
    id,
    type: id % 5 === 1 ? 'state' : (OTHER_TYPES[id % 11] ?? 'credit'),
    key: id % 5 === 0 ? undefined : random.nextInt(KEY_COUNT),
    time: 1 + Math.floor(id / 10),
    // One in 20 waits 400 ms, so that a freeze interrupts executions that have not opened their transactions.
    waitMs: random.nextInt(20) || 400,
  }));
}

/** Retries each delivery as providers do, alternating between the instances, until the status is 200. */
export class Sender {
  readonly acknowledged = new Set<number>();
  retryCount = 0;
  private readonly pools: Pool[];

  constructor(
    ports: number[],
    private readonly secret: string,
  ) {
    const timeouts = { headersTimeout: TIMEOUT_MS, bodyTimeout: TIMEOUT_MS, connectTimeout: TIMEOUT_MS };
    this.pools = ports.map((port) => new Pool(`http://127.0.0.1:${port}`, timeouts));
  }

  async sendAll(events: { id: number }[], afterEach: (index: number) => void): Promise<void> {
    const queue = events.entries();
    const sendQueued = async () => {
      for (const [index, event] of queue) {
        await this.send(event, index);
        afterEach(index);
      }
    };
    await Promise.all(Array.from({ length: CONCURRENCY }, sendQueued));
  }

  close() {
    return Promise.all(this.pools.map((pool) => pool.destroy()));
  }

  private async send(event: { id: number }, firstPoolIndex: number): Promise<void> {
    const body = JSON.stringify(event);
    const headers = { 'x-signature': createHmac('sha256', this.secret).update(body).digest('hex') };
    for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
      const status = await this.pools[(firstPoolIndex + attempt) % this.pools.length]
        .request({ method: 'POST', path: '/webhooks/source', headers, body })
        .then((response) => response.body.dump().then(() => response.statusCode))
        .catch(() => undefined);
      if (status === 200) return void this.acknowledged.add(event.id);
      if (status !== undefined && status !== 503) throw new Error(`Event ${event.id} got the status ${status}.`);
      this.retryCount++;
      await sleep(Math.min(20 * 2 ** attempt, 500));
    }
    throw new Error(`Event ${event.id} was never accepted.`);
  }
}
