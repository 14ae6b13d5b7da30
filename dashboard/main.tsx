import { render, type JSX } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import { callApi, UNAUTHENTICATED_EVENT } from './api.js';
import { ResourceStatus } from './components/resource-status.js';
import { OperationPanel } from './operations/operation-panel.js';
import { restorePosition, useRoute } from './router.js';
import { SessionContext } from './session.js';
import { getToken, shareToken, signOutOfAllTabs, TOKEN_RECEIVED_EVENT } from './token-store.js';
import { clearResourceCache, useResource } from './use-resource.js';
import { getPermittedViews, resolveView, type ResolvedView } from './views/index.js';
import { SignInView } from './views/sign-in.js';

/** `signInCount` changes with the credentials, so that nothing loaded with the earlier ones is displayed. */
function useAuthentication(): { signInCount: number; isSignedOut: boolean } {
  const [state, setState] = useState({ signInCount: 0, isSignedOut: false });
  const completeSignIn = (): void => {
    clearResourceCache();
    setState(({ signInCount }) => ({ signInCount: signInCount + 1, isSignedOut: false }));
  };
  useLayoutEffect(() => {
    addEventListener(UNAUTHENTICATED_EVENT, () => setState((previous) => ({ ...previous, isSignedOut: true })));
    addEventListener(TOKEN_RECEIVED_EVENT, completeSignIn);
  }, []);
  return state;
}

function App(): JSX.Element {
  const route = useRoute();
  const { signInCount, isSignedOut } = useAuthentication();
  const sessionResource = useResource(
    ['session', signInCount],
    async (signal) => {
      const session = await callApi('GET session', {}, { signal });
      shareToken();
      return session;
    },
    { ignoresChanges: true },
  );
  const session = isSignedOut ? undefined : sessionResource.data;

  let view: ResolvedView = { title: 'Webhook inbox', content: <ResourceStatus resource={sessionResource} /> };
  if (isSignedOut) view = { title: 'Sign in', content: <SignInView /> };
  else if (session) view = resolveView(route, session.permissions);
  const viewKey = `${signInCount} ${view.title}`;

  const heading = useRef<HTMLHeadingElement>(null);
  const previousViewKey = useRef<string>(undefined);
  // A new query in the same view, such as another page or time range, keeps the focus and the scroll position.
  useLayoutEffect(() => {
    document.title = `${view.title} · Webhook inbox`;
    // On a narrow screen the navigation scrolls horizontally.
    const currentLink = document.querySelector<HTMLElement>('header [aria-current]');
    currentLink?.parentElement?.scrollTo(currentLink.offsetLeft - innerWidth / 3, 0);
    if (viewKey !== previousViewKey.current || route.savedPosition) restorePosition(route, heading.current);
    previousViewKey.current = viewKey;
  }, [route, viewKey]);

  return (
    <SessionContext.Provider value={session}>
      <header>
        <strong>Webhook inbox</strong>
        {session && (
          <>
            <nav class="tabs" aria-label="Views">
              {getPermittedViews(session.permissions).map(({ path, title }) => (
                <a href={`#${path}`} aria-current={path === view.section ? 'page' : undefined}>
                  {title}
                </a>
              ))}
            </nav>
            {getToken() && (
              <button class="sign-out" onClick={signOutOfAllTabs}>
                Sign out
              </button>
            )}
          </>
        )}
      </header>
      <main key={viewKey}>
        <h1 tabIndex={-1} ref={heading}>
          {view.title}
        </h1>
        {view.content}
      </main>
      <footer class="muted">
        {session &&
          `Signed in as ${session.actor} (${session.role}${session.tenant ? `, tenant ${session.tenant}` : ''}). `}
        Times are in {Intl.DateTimeFormat().resolvedOptions().timeZone}.
      </footer>
      <OperationPanel />
    </SessionContext.Provider>
  );
}

render(<App />, document.body);
