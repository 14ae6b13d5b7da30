const STORAGE_KEY = `webhook-admin-token:${location.pathname.replace(/\/$/, '')}`;

/** Dispatched on `window` when the sign-in form, a link or another tab supplies a token. */
export const TOKEN_RECEIVED_EVENT = 'token-received';

type TabMessage = { type: 'request' } | { type: 'token'; token: string } | { type: 'sign-out' };

/** Open tabs pass the token to each other, so that one sign-in serves all of them without `localStorage`. */
const channel = new BroadcastChannel(STORAGE_KEY);
const postToTabs = (message: TabMessage): void => channel.postMessage(message);

export const getToken = (): string | null => sessionStorage.getItem(STORAGE_KEY);

export function receiveToken(token: string): void {
  sessionStorage.setItem(STORAGE_KEY, token);
  dispatchEvent(new Event(TOKEN_RECEIVED_EVENT));
}

/** Offers this tab's token to the tabs that have none. */
export function shareToken(): void {
  const token = getToken();
  if (token) postToTabs({ type: 'token', token });
}

function clearTokenAndReload(): void {
  sessionStorage.removeItem(STORAGE_KEY);
  location.reload();
}

export function signOutOfAllTabs(): void {
  postToTabs({ type: 'sign-out' });
  clearTokenAndReload();
}

channel.addEventListener('message', ({ data }: MessageEvent<TabMessage>) => {
  if (data.type === 'request') shareToken();
  else if (data.type === 'sign-out') clearTokenAndReload();
  else if (!getToken()) receiveToken(data.token);
});

if (!getToken() && !location.hash.startsWith('#token=')) postToTabs({ type: 'request' });
