import { useLayoutEffect, useState } from 'preact/hooks';
import { toQueryString, type Query } from './api.js';
import { receiveToken } from './token-store.js';

export type RouteQuery = Record<string, string>;

export interface Route {
  path: string;
  query: RouteQuery;
  /** Set when the browser has gone back or forward to this history entry. */
  savedPosition?: SavedPosition;
}

interface SavedPosition {
  scrollY: number;
  /** The `href` of the link that had the focus. */
  focusedHref?: string;
}

export const createHref = (path: string, query: Query = {}): string => `#${path}${toQueryString(query)}`;

export const createEventsHref = (filter: Query): string => createHref('/events', filter);

function savePosition(): void {
  const focusedHref = document.activeElement?.getAttribute('href') ?? undefined;
  history.replaceState({ scrollY, focusedHref } satisfies SavedPosition, '');
}

export function navigateTo(href: string): void {
  savePosition();
  location.hash = href;
}

/** A link can sign in with `#token=…`, which is then removed from the address bar. */
function readRoute(): Route {
  const token = /^#token=(.+)/.exec(location.hash)?.[1];
  if (token) {
    history.replaceState(null, '', '#/');
    receiveToken(token);
  }
  const address = location.hash.slice(1) || '/';
  const [path = ''] = address.split('?');
  const query = Object.fromEntries(new URLSearchParams(address.slice(path.length)));
  return { path, query, savedPosition: (history.state as SavedPosition | null) ?? undefined };
}

export function useRoute(): Route {
  const [route, setRoute] = useState(readRoute);
  useLayoutEffect(() => {
    // The browser would restore the position before the view has rendered.
    history.scrollRestoration = 'manual';
    addEventListener('hashchange', () => setRoute(readRoute()));
    addEventListener('click', ({ target }) => (target as Element).closest('a[href^="#"]') && savePosition());
  }, []);
  return route;
}

/** Returns to the saved position of a history entry, or else starts at `heading`, as after a page load. */
export function restorePosition({ savedPosition }: Route, heading: HTMLElement | null): void {
  const href = savedPosition?.focusedHref;
  const link = href && document.querySelector<HTMLElement>(`main a[href="${CSS.escape(href)}"]`);
  (link || heading)?.focus({ preventScroll: true });
  scrollTo(0, savedPosition?.scrollY ?? 0);
}
