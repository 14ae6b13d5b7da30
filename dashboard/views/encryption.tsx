import type { JSX } from 'preact';
import { iterateChangeSteps } from '../api.js';
import { ActionButton } from '../components/action-button.js';
import { formatCount } from '../format.js';
import { startConfirmedOperation } from '../operations/operation-store.js';
import { useSetup } from '../session.js';

function reencryptRows(): void {
  const confirmation = {
    title: 'Re-encrypt the stored data?',
    paragraphs: ['Every running process must have the first key, or it cannot read the rewritten rows.'],
    confirmLabel: 'Re-encrypt',
  };
  startConfirmedOperation('Re-encrypt', confirmation, async ({ report, signal }) => {
    let rowCount = 0;
    let isComplete = false;
    for await (const { count, next } of iterateChangeSteps('POST reencrypt', {}, signal)) {
      rowCount += count;
      isComplete = !next;
      report({ text: `Rewrote ${formatCount(rowCount, 'row')}…` });
    }
    const outcome = isComplete ? 'No row is left.' : 'Stopped: keep the older keys until a run completes.';
    return { text: `Rewrote ${formatCount(rowCount, 'row')}. ${outcome}` };
  });
}

export function EncryptionView(): JSX.Element {
  const isEnabled = useSetup()?.encryption;
  return (
    <div class="card">
      <p>
        Re-encrypting rewrites every row that is unencrypted, or encrypted with an older key, with the first key of{' '}
        <span class="identifier">encryption.keys</span>. Keep this page open while it runs. It is safe to stop and
        repeat.
      </p>
      {isEnabled === false && <p class="notice warning">The encryption option is not set.</p>}
      <ActionButton disabledReason={!isEnabled && 'The encryption option is not set.'} onActivate={reencryptRows}>
        Re-encrypt
      </ActionButton>
    </div>
  );
}
