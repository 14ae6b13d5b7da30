import { randomInt } from 'node:crypto';

export function generateLease(): number {
  return randomInt(1, 2 ** 48);
}
