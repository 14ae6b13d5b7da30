import type { JSX } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import { formatDuration, formatLocalTime } from '../format.js';

export function Time({ at }: { at: string | undefined }): JSX.Element | null {
  if (!at) return null;
  return (
    <time dateTime={at} title={at}>
      {formatLocalTime(at)}
    </time>
  );
}

/** The time since `since`, updated every second. */
export function Elapsed({ since }: { since: number | string }): JSX.Element {
  const [, setTickCount] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => setTickCount((count) => count + 1), 1000);
    return () => clearInterval(timer);
  }, []);
  return <span class="elapsed">{formatDuration(Date.now() - new Date(since).getTime())}</span>;
}
