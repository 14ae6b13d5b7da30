/**
 * A small set for short-lived items, in insertion order. The obsolete hash tables of a long-lived `Set` keep its
 * deleted items until the next full garbage collection, so everything that passes through it is promoted.
 */
export class ArraySet<Item> implements Iterable<Item> {
  private readonly items: Item[] = [];

  get size(): number {
    return this.items.length;
  }

  has(item: Item): boolean {
    return this.items.includes(item);
  }

  add(item: Item): void {
    if (!this.has(item)) this.items.push(item);
  }

  delete(item: Item): void {
    const index = this.items.indexOf(item);
    if (index >= 0) this.items.splice(index, 1);
  }

  /** Iterates over a copy, so the set may change meanwhile. */
  [Symbol.iterator](): Iterator<Item> {
    return this.items.slice().values();
  }
}
