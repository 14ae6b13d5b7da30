/** Creates a function that returns true at most `maxCount` times in each fixed window of `windowMs`. */
export function createRateLimiter(maxCount: number, windowMs: number): () => boolean {
  let windowStart = -Infinity;
  let count = 0;
  return () => {
    const now = performance.now();
    if (now - windowStart >= windowMs) [windowStart, count] = [now, 0];
    return ++count <= maxCount;
  };
}
