import { useEffect, useLayoutEffect, useState } from 'preact/hooks';

const MAX_CACHED_RESOURCES = 30;
const ERROR_RETRY_MS = 10_000;
const DATA_CHANGED_EVENT = 'data-changed';

interface Snapshot<Data> {
  data?: Data;
  /** When `data` was loaded, in epoch milliseconds. */
  updatedAt?: number;
}

interface ResourceState<Data> extends Snapshot<Data> {
  key: string;
  error?: string;
  isLoading: boolean;
}

export interface Resource<Data> extends ResourceState<Data> {
  reload: () => void;
}

/** `showPartial` displays an intermediate result of a load that takes several requests. */
type Loader<Data> = (signal: AbortSignal, showPartial: (data: Data) => void) => Promise<Data>;

interface ResourceOptions<Data> {
  /** The delay between loads while the tab is visible. Default: no polling. */
  refreshMs?: number | ((data: Data) => number | undefined);
  /** Skips the reload after an operation, for data that is expensive to load. */
  ignoresChanges?: boolean;
  /** Returns the data of the previous key until that of the new key has loaded, so that the layout does not collapse. */
  keepsPreviousData?: boolean;
  /** By default a reload keeps the earlier result on screen until the new one is complete. */
  showsEveryPartial?: boolean;
}

/** Lets Back render a view at once, which restoring its scroll position requires. */
const cache = new Map<string, Snapshot<unknown>>();

function cacheSnapshot(key: string, snapshot: Snapshot<unknown>): void {
  cache.delete(key);
  cache.set(key, snapshot);
  if (cache.size > MAX_CACHED_RESOURCES) cache.delete(cache.keys().next().value!);
}

export const clearResourceCache = (): void => cache.clear();

/** Reloads the mounted resources. */
export function notifyDataChanged(): void {
  cache.clear();
  dispatchEvent(new Event(DATA_CHANGED_EVENT));
}

/** Runs `load` whenever `keyParts` changes. */
export function useResource<Data>(
  keyParts: unknown[],
  load: Loader<Data>,
  { refreshMs, ignoresChanges, keepsPreviousData, showsEveryPartial }: ResourceOptions<Data> = {},
): Resource<Data> {
  const key = JSON.stringify(keyParts);
  const createInitialState = (data?: Data): ResourceState<Data> => ({
    key,
    data,
    isLoading: true,
    ...(cache.get(key) as object),
  });
  const [storedState, setState] = useState(() => createInitialState());
  const state =
    storedState.key === key ? storedState : createInitialState(keepsPreviousData ? storedState.data : undefined);
  const [loadCount, setLoadCount] = useState(0);
  const reload = (): void => setLoadCount((count) => count + 1);

  useLayoutEffect(() => {
    const controller = new AbortController();
    const updateState = (change: Partial<ResourceState<Data>>): void => {
      if (controller.signal.aborted) return;
      setState((previous) => ({ ...(previous.key === key ? previous : state), ...change }));
    };
    const showPartial = (data: Data): void => {
      if (showsEveryPartial || !state.updatedAt) updateState({ data });
    };
    updateState({ isLoading: true });
    load(controller.signal, showPartial).then(
      (data) => {
        const snapshot = { data, updatedAt: Date.now() };
        if (!controller.signal.aborted) cacheSnapshot(key, snapshot);
        updateState({ ...snapshot, error: undefined, isLoading: false });
      },
      // Data without `updatedAt` is partial or belongs to the previous key.
      (error: Error) =>
        updateState({ error: error.message, isLoading: false, ...(!state.updatedAt && { data: undefined }) }),
    );
    return () => controller.abort();
  }, [key, loadCount]);

  useLayoutEffect(() => {
    if (!ignoresChanges) addEventListener(DATA_CHANGED_EVENT, reload);
    return () => removeEventListener(DATA_CHANGED_EVENT, reload);
  }, []);

  const pollMs = typeof refreshMs === 'function' ? state.data && refreshMs(state.data) : refreshMs;
  const delayMs = state.error ? ERROR_RETRY_MS : pollMs;
  useEffect(() => {
    if (!delayMs || state.isLoading) return undefined;
    const timer = setInterval(() => document.hidden || reload(), delayMs);
    return () => clearInterval(timer);
  }, [delayMs, state.isLoading]);

  return { ...state, reload };
}
