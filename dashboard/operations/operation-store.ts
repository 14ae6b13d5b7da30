import { useLayoutEffect, useState } from 'preact/hooks';
import { notifyDataChanged } from '../use-resource.js';

export interface OperationStatus {
  text: string;
  /** From 0 to 1. Absent if the total is unknown. */
  fraction?: number;
  link?: { href: string; text: string };
  isFailure?: boolean;
}

export interface Operation extends OperationStatus {
  title: string;
  startedAt: number;
  finishedAt?: number;
  controller: AbortController;
  /** True once the change is complete and only its outcome is being polled. */
  isMonitoring?: boolean;
}

export interface Confirmation {
  title: string;
  paragraphs: (string | false | undefined)[];
  confirmLabel: string;
  isDestructive?: boolean;
}

export interface OperationContext {
  /** Aborted when the user stops or dismisses the operation. */
  signal: AbortSignal;
  report: (status: OperationStatus) => void;
  /** Marks the change as complete, and reloads the view. */
  startMonitoring: () => void;
}

interface StoreState {
  operations: Operation[];
  confirmation?: Confirmation & { resolve: (isConfirmed: boolean) => void };
}

const MAX_FINISHED_OPERATIONS = 2;

/** Outside the views, so that an operation stays visible when the user navigates. */
let state: StoreState = { operations: [] };
let notifySubscriber: ((state: StoreState) => void) | undefined;

function updateState(change: Partial<StoreState>): void {
  state = { ...state, ...change };
  notifySubscriber?.(state);
}

export function useOperationStore(): StoreState {
  const [snapshot, setSnapshot] = useState(state);
  useLayoutEffect(() => void (notifySubscriber = setSnapshot), []);
  return snapshot;
}

export function dismissOperation({ controller }: Pick<Operation, 'controller'>): void {
  controller.abort();
  updateState({ operations: state.operations.filter((operation) => operation.controller !== controller) });
}

/** Opens a modal dialog. Resolves to false if it is cancelled, or if another is open. */
export async function requestConfirmation(confirmation: Confirmation): Promise<boolean> {
  if (state.confirmation) return false;
  const isConfirmed = await new Promise<boolean>((resolve) =>
    updateState({ confirmation: { ...confirmation, resolve } }),
  );
  updateState({ confirmation: undefined });
  return isConfirmed;
}

/**
 * Shows the progress of `execute`, and then its result or error. A result of `undefined` means that it was cancelled.
 * Does nothing while an operation with the same `title` is still making its change.
 */
export function startOperation(
  title: string,
  execute: (context: OperationContext) => Promise<OperationStatus | undefined>,
): void {
  const previous = state.operations.find((operation) => operation.title === title);
  if (previous && !previous.finishedAt && !previous.isMonitoring) return;
  const finished = state.operations.filter(({ finishedAt }) => finishedAt);
  for (const operation of finished.slice(0, -MAX_FINISHED_OPERATIONS)) dismissOperation(operation);
  if (previous) dismissOperation(previous);

  const controller = new AbortController();
  const updateOperation = (change: Partial<Operation>): void =>
    updateState({
      operations: state.operations.map((operation) =>
        operation.controller === controller ? { ...operation, ...change } : operation,
      ),
    });
  const report = (status: OperationStatus): void =>
    updateOperation({ fraction: undefined, link: undefined, isFailure: false, ...status });
  const startMonitoring = (): void => {
    updateOperation({ isMonitoring: true });
    notifyDataChanged();
  };
  updateState({ operations: [...state.operations, { title, text: 'Starting…', startedAt: Date.now(), controller }] });
  void execute({ signal: controller.signal, report, startMonitoring })
    .catch((error: Error) => ({ text: error.message, isFailure: true }))
    .then((result) => {
      if (!result) return dismissOperation({ controller });
      report(result);
      updateOperation({ finishedAt: Date.now() });
      notifyDataChanged();
    });
}

/** As `startOperation`, after a confirmation dialog. */
export function startConfirmedOperation(
  title: string,
  confirmation: Confirmation,
  execute: (context: OperationContext) => Promise<OperationStatus>,
): void {
  void requestConfirmation(confirmation).then((isConfirmed) => isConfirmed && startOperation(title, execute));
}
