import { hash } from 'node:crypto';
import { asText } from './fields.js';
import { generateId, SAMPLE_TIME } from './outgoing.js';
import type { SampleEvent, SecretSource } from './types.js';

// A sample's content is a function of the event's `id`, so sending one id twice is a duplicate and not a conflict.

export function getSampleTime({ id }: SampleEvent): Date {
  return id === undefined ? new Date() : SAMPLE_TIME;
}

export function getSampleUnixTime(event: SampleEvent): number {
  return Math.floor(getSampleTime(event).getTime() / 1000);
}

export function getSampleObjectId({ id = generateId() }: SampleEvent, prefix = ''): string {
  return prefix + hash('sha256', id).slice(0, 32);
}

export function getSampleNumericId(event: SampleEvent): number {
  return Number.parseInt(getSampleObjectId(event).slice(0, 11), 16);
}

/** Returns the first value of a credential option, for a signer that has to name it. A lookup function has none. */
export function getFirstSecret(source: SecretSource): string | undefined {
  return asText([source].flat()[0]);
}
