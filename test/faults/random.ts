import { hash } from 'node:crypto';

/** The same seed produces the same sequence. */
export function createRandom(seed: string) {
  let drawCount = 0;
  const nextInt = (limit: number) => hash('sha1', `${seed}:${drawCount++}`, 'buffer').readUInt32BE() % limit;
  const shuffle = <T>(items: T[]): T[] =>
    items
      .map((item) => ({ item, sortKey: nextInt(2 ** 32) }))
      .sort((left, right) => left.sortKey - right.sortKey)
      .map(({ item }) => item);
  return { nextInt, shuffle };
}

export type Random = ReturnType<typeof createRandom>;
