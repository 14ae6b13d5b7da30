import { HOUR } from '../../common/time.js';
import type { PollContext } from '../core/types.js';

/** Subtracted from the retention of an API that may reject a range which starts before it. */
export const RETENTION_MARGIN_MS = HOUR;

/** From `startMs` up to but excluding `endMs`. */
export interface PollWindow {
  startMs: number;
  endMs: number;
}

/** Rounds both ends down to whole seconds, as many providers do with event times, so consecutive windows leave no gap. */
export function getPollWindow({ since, until }: PollContext): PollWindow {
  const roundDown = (time: Date): number => Math.floor(time.getTime() / 1000) * 1000;
  return { startMs: roundDown(since), endMs: roundDown(until) };
}

/** RFC 3339 in UTC, without the milliseconds that PayPal rejects. */
export function formatTime(timeMs: number): string {
  return new Date(timeMs).toISOString().replace(/\.\d+/, '');
}
