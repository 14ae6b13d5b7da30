import type { JSX } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';
import { ActionButton } from '../components/action-button.js';
import { Elapsed } from '../components/time.js';
import { dismissOperation, useOperationStore, type Confirmation, type Operation } from './operation-store.js';

function ConfirmationDialog(props: Confirmation & { resolve: (isConfirmed: boolean) => void }): JSX.Element {
  const { title, paragraphs, confirmLabel, isDestructive, resolve } = props;
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => dialog.current!.showModal(), []);
  return (
    <dialog
      ref={dialog}
      class="card"
      aria-labelledby="dialog-title"
      onClose={() => resolve(dialog.current!.returnValue === 'confirmed')}
    >
      <h2 id="dialog-title">{title}</h2>
      {paragraphs.map((text) => text && <p>{text}</p>)}
      <div class="toolbar">
        <ActionButton onActivate={() => dialog.current!.close()}>Cancel</ActionButton>
        <ActionButton
          variant={isDestructive ? 'danger' : 'primary'}
          onActivate={() => dialog.current!.close('confirmed')}
        >
          {confirmLabel}
        </ActionButton>
      </div>
    </dialog>
  );
}

function OperationCard({ operation }: { operation: Operation }): JSX.Element {
  const { title, text, fraction, link, isFailure, isMonitoring, startedAt, finishedAt, controller } = operation;
  return (
    <div class={`card operation ${isFailure ? 'error' : finishedAt ? 'success' : ''}`}>
      <div>
        <strong class="clamped">{title}</strong>
        <span role="status">
          {text} {link && <a href={link.href}>{link.text}</a>}
        </span>
        {!finishedAt && <progress aria-label={title} {...(fraction !== undefined && { value: fraction })} />}
      </div>
      <div class="operation-controls">
        <span class="muted">
          <Elapsed since={finishedAt ?? startedAt} />
          {finishedAt && ' ago'}
        </span>
        {finishedAt || isMonitoring ? (
          <button onClick={() => dismissOperation(operation)}>Dismiss</button>
        ) : (
          <button onClick={() => controller.abort()}>Stop</button>
        )}
      </div>
    </div>
  );
}

/** Below the view, so that a new message never moves a control. */
export function OperationPanel(): JSX.Element {
  const { operations, confirmation } = useOperationStore();
  return (
    <>
      <aside class="operations" aria-label="Operations">
        {operations.map((operation) => (
          <OperationCard key={operation.controller} operation={operation} />
        ))}
      </aside>
      {confirmation && <ConfirmationDialog {...confirmation} />}
    </>
  );
}
