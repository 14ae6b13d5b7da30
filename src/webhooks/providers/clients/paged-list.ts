import type { BuiltInList, PollContext, PolledEvent } from '../core/types.js';
import { getPollWindow, type PollWindow } from './poll-window.js';

/** Added to both ends of the requested range, so that it does not matter whether an API includes them. */
const RANGE_MARGIN_MS = 1000;
/** How many pages of a newest-first list stay in memory. Further pages are requested a second time. */
const MAX_BUFFERED_PAGES = 10;

export interface ListedEvent extends PolledEvent {
  /** The time that the API filters by, in milliseconds. With `NaN`, the event counts as inside the poll window. */
  listedAt: number;
}

export interface Page {
  events: ListedEvent[];
  /** Empty on the last page. */
  nextCursor: string | null | undefined;
}

/** Requests the page at `cursor`, or the first page. */
export type PageReader = (cursor: string | undefined) => Promise<Page>;

export interface PagedListOptions extends Omit<BuiltInList, 'fetch'> {
  order: 'oldestFirst' | 'newestFirst';
  /** Resolves the credentials for one poll. `range` is the time range to request, in whole seconds. */
  createReader: (context: PollContext, range: PollWindow) => Promise<PageReader>;
}

/** Follows the cursors until the list ends or a whole page is past the range, which only a list without a filter reaches. */
async function* readPages(
  readPage: PageReader,
  isPastRange: (event: ListedEvent) => boolean,
): AsyncIterable<{ cursor: string | undefined; events: ListedEvent[] }> {
  const usedCursors = new Set<string>();
  for (let cursor: string | undefined; ;) {
    const { events, nextCursor } = await readPage(cursor);
    if (events.length > 0 && events.every(isPastRange)) return;
    yield { cursor, events };
    if (!nextCursor) return;
    if (usedCursors.has(nextCursor)) throw new Error('the event list returned the same page cursor twice');
    usedCursors.add(nextCursor);
    cursor = nextCursor;
  }
}

async function* readOldestFirst(readPage: PageReader, { endMs }: PollWindow): AsyncIterable<ListedEvent> {
  for await (const { events } of readPages(readPage, ({ listedAt }) => listedAt > endMs)) yield* events;
}

/** The first page is among the buffered ones, because without a cursor a second request could return other events. */
async function* readInReverse(readPage: PageReader, { startMs }: PollWindow): AsyncIterable<ListedEvent> {
  const pages: { cursor: string | undefined; events?: ListedEvent[] }[] = [];
  for await (const page of readPages(readPage, ({ listedAt }) => listedAt < startMs)) {
    pages.push(pages.length < MAX_BUFFERED_PAGES ? page : { cursor: page.cursor });
  }
  for (const { cursor, events } of pages.reverse()) yield* (events ?? (await readPage(cursor)).events).reverse();
}

/** A list that yields the events of the poll window oldest first, because each may run as soon as it is stored. */
export function createPagedList({ order, createReader, ...list }: PagedListOptions): BuiltInList {
  const readEvents = order === 'oldestFirst' ? readOldestFirst : readInReverse;
  async function* fetch(context: PollContext): AsyncIterable<PolledEvent> {
    const { startMs, endMs } = getPollWindow(context);
    const range = { startMs: startMs - RANGE_MARGIN_MS, endMs: endMs + RANGE_MARGIN_MS };
    for await (const event of readEvents(await createReader(context, range), range)) {
      const isOutsideWindow = event.listedAt < startMs || event.listedAt >= endMs;
      if (!isOutsideWindow) yield event;
    }
  }
  return { ...list, fetch };
}
