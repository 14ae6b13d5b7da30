import type { ComponentChildren, JSX } from 'preact';
import { useRef } from 'preact/hooks';
import { createHref, navigateTo, type RouteQuery } from '../router.js';

interface PagerProps {
  newerHref?: string | false;
  olderHref?: string | false;
  /** Default: "Newer". */
  newerLabel?: string;
  summary?: ComponentChildren;
  children: ComponentChildren;
}

/** Wraps a list. The buttons stay on screen, and keep the focus, while the list scrolls or changes. */
export function Pager({ newerHref, olderHref, newerLabel = 'Newer', summary, children }: PagerProps): JSX.Element {
  const container = useRef<HTMLDivElement>(null);
  const renderButton = (label: string, href?: string | false): JSX.Element => {
    const openPage = (): void => {
      if (!href) return;
      navigateTo(href);
      if (container.current!.getBoundingClientRect().top < 0) container.current!.scrollIntoView();
    };
    return (
      <button aria-disabled={!href} onClick={openPage}>
        {label}
      </button>
    );
  };
  return (
    <div ref={container} class="paged-list">
      <nav class="pager" aria-label="Pages">
        <span aria-live="polite">{summary}</span>
        {renderButton(newerLabel, newerHref)}
        {renderButton('Older', olderHref)}
      </nav>
      {children}
    </div>
  );
}

interface ForwardPagerProps {
  path: string;
  query: RouteQuery;
  next: string | undefined;
  children: ComponentChildren;
}

/** For a route that has only a `next` cursor. It returns through the cursors that it has followed. */
export function ForwardPager({ path, query, next, children }: ForwardPagerProps): JSX.Element {
  const previousCursors = useRef(new Map<string | undefined, string | undefined>()).current;
  const { cursor } = query;
  if (next && next !== cursor && !previousCursors.has(next)) previousCursors.set(next, cursor);
  if (!cursor && !next) return <>{children}</>;
  return (
    <Pager
      newerLabel={!cursor || previousCursors.has(cursor) ? 'Newer' : 'Newest'}
      newerHref={cursor && createHref(path, { ...query, cursor: previousCursors.get(cursor) })}
      olderHref={next && createHref(path, { ...query, cursor: next })}
    >
      {children}
    </Pager>
  );
}
