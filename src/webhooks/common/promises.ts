/** `Promise.all`, except that it rejects only after every promise has settled, so no work outlives the caller. */
export async function awaitAll<T>(promises: readonly Promise<T>[]): Promise<T[]> {
  await Promise.allSettled(promises);
  return Promise.all(promises);
}
