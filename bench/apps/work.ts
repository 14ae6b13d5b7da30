// What the handlers of all apps do, and their record of it.
import { setTimeout as sleep } from 'node:timers/promises';
import { EntitySchema } from 'typeorm';

export const SECRET = 'a-secret-for-the-benchmark';
export const ADMIN_TOKEN = SECRET.repeat(2);
export const CONCURRENCY = 32;
export const BATCH_SIZE = 200;

export interface AppSettings {
  /** `release` is the inbox app on the released source. */
  app: 'inbox' | 'release' | 'baseline' | 'pg-boss' | 'graphile-worker' | 'verify-only';
  platform?: 'express' | 'fastify';
  /** `batch`: one transaction and one INSERT per batch. `wait`: each takes 200 ms. `mixed`: 1 in 100 takes 200 ms. */
  handler?: 'empty' | 'transaction' | 'batch' | 'wait' | 'mixed';
  handlerCount?: number;
  flowControl?: 'concurrency' | 'keyed concurrency' | 'throttle' | 'debounce' | 'strictOrder' | 'priority';
  hasOrderingKeys?: boolean;
  hasTenants?: boolean;
  /** Adds the handler `paused`, for events of the type `payment.paused`. */
  hasPausedHandler?: boolean;
  hasEncryption?: boolean;
  hasQuarantine?: boolean;
  /** Deletes the events that are older than four days. */
  hasRetention?: boolean;
  /** Gives each event two search keys. */
  hasSearchKeys?: boolean;
  isReceiveOnly?: boolean;
  recordsStartTimes?: boolean;
  databaseUrl: string;
  redisUrl?: string;
  releaseBundlePath?: string;
}

export interface Payload {
  id: string;
  type: string;
  /** The event's index among those that were sent to the app. */
  serial: number;
  key: string;
  created: number;
}

export interface AppReport {
  callCount: number;
  repeatedCallCount: number;
  startTimes: Record<number, number>;
  peakMemoryMb: number;
  cpuMicroseconds: number;
}

export const Credit = new EntitySchema<{ id: number; serial: number }>({
  name: 'credits',
  columns: { id: { type: Number, primary: true, generated: true }, serial: { type: Number } },
});

/** Milliseconds on a clock that all processes of a machine share. */
export const getTimeMs = (): number => Number(process.hrtime.bigint()) / 1e6;

/** Runs a statement in the handler's transaction. */
type ExecuteSql = (statement: string) => Promise<unknown>;

export class Work {
  /** One bit for each handler, by `serial`. */
  private readonly handledBits = new Uint8Array(4_000_000);
  private readonly record = { callCount: 0, repeatedCallCount: 0, startTimes: {} as AppReport['startTimes'] };

  constructor(private readonly settings: AppSettings) {}

  get report(): AppReport {
    const { user, system } = process.cpuUsage();
    return { ...this.record, cpuMicroseconds: user + system, peakMemoryMb: process.resourceUsage().maxRSS / 1024 };
  }

  handleEvents(payloads: Payload[], executeSql?: ExecuteSql, handlerIndex = 0): Promise<unknown> | undefined {
    const { recordsStartTimes, handler } = this.settings;
    for (const { serial } of payloads) {
      const bits = this.handledBits[serial] ?? 0;
      if (recordsStartTimes) this.record.startTimes[serial] = getTimeMs();
      this.record[bits & (1 << handlerIndex) ? 'repeatedCallCount' : 'callCount']++;
      this.handledBits[serial] = bits | (1 << handlerIndex);
    }
    if (handler === 'wait' || (handler === 'mixed' && payloads.some(({ serial }) => serial % 100 === 0)))
      return sleep(200);
    return executeSql?.(`INSERT INTO credits (serial) VALUES (${payloads.map(({ serial }) => serial).join('), (')})`);
  }
}
