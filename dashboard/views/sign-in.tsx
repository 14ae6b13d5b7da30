import type { JSX } from 'preact';
import { readSubmittedForm } from '../components/time-input.js';
import { getToken, receiveToken } from '../token-store.js';

export function SignInView(): JSX.Element {
  return (
    <form class="card sign-in" onSubmit={(event) => receiveToken(readSubmittedForm(event).token!.trim())}>
      {getToken() && (
        <p role="alert" class="error">
          The token was rejected.
        </p>
      )}
      <label>
        Admin token
        <input name="token" type="password" autocomplete="current-password" pattern="\s*[!-~]+\s*" required />
      </label>
      <button class="primary">Sign in</button>
      <p class="muted">If this app has its own login, sign in there and reload this page.</p>
    </form>
  );
}
