import type { JSX } from 'preact';
import { callApi, sendChange, type ApiResponse } from '../api.js';
import { ActionButton } from '../components/action-button.js';
import { Badge } from '../components/event-table.js';
import { ResourceStatus } from '../components/resource-status.js';
import { PropertyList, Table } from '../components/table.js';
import { parseTimeInput, readSubmittedForm, TimeInput } from '../components/time-input.js';
import { formatCount, formatDuration, formatFilter, formatNumber, formatPeriod } from '../format.js';
import { changeMatchingEvents } from '../operations/event-changes.js';
import { startConfirmedOperation } from '../operations/operation-store.js';
import { usePermissions } from '../session.js';
import { useResource } from '../use-resource.js';
import { PauseList, pauseScope, resumeScope } from './pauses.js';

type HandlerOverview = ApiResponse<'GET handlers'>;
type HandlerStatus = HandlerOverview['handlers'][number];

const REFRESH_MS = 5000;

function removeGroup(name: string): void {
  const confirmation = {
    title: `Remove the worker group ${name}?`,
    paragraphs: ['Events no longer wait for the handlers of this group.'],
    confirmLabel: 'Remove group',
    isDestructive: true,
  };
  startConfirmedOperation(`Remove group: ${name}`, confirmation, async () => {
    await sendChange('POST groups/remove', { name });
    return { text: 'Removed.' };
  });
}

function formatLimits({
  concurrency,
  throttle,
  debounce,
  batch,
  strictOrder,
  priority,
}: HandlerStatus['limits']): string {
  const getKeySuffix = (isKeyed: boolean): string => (isKeyed ? ' per key' : '');
  const descriptions = [
    concurrency && `concurrency ${formatNumber(concurrency.limit)}${getKeySuffix(concurrency.isKeyed)}`,
    throttle &&
      `throttle ${formatNumber(throttle.limit)} in ${formatPeriod(throttle.periodMs)}${getKeySuffix(throttle.isKeyed)}`,
    debounce && `debounce ${formatPeriod(debounce.periodMs)}`,
    batch && `batches of up to ${formatNumber(batch.maxSize)}`,
    strictOrder && 'strict order',
    priority && `priority ${priority}`,
  ];
  return descriptions.filter(Boolean).join(', ') || 'none';
}

function BackfillForm({ handler }: { handler: string }): JSX.Element {
  const submitBackfill = (event: Event): void => {
    const { from, force } = readSubmittedForm(event);
    const filter = { handler, from: parseTimeInput(from), force: force && true };
    changeMatchingEvents('backfill', filter, `Events for ${formatFilter(filter)}`);
  };
  return (
    <details>
      <summary>Backfill</summary>
      <form class="toolbar" onSubmit={submitBackfill}>
        <TimeInput label="Received from" name="from" required />
        <label class="checkbox">
          <input type="checkbox" name="force" /> Include events that record an unknown handler, which may be this one
        </label>
        <button>Count events</button>
      </form>
    </details>
  );
}

function HandlerCard({ handler }: { handler: HandlerStatus }): JSX.Element {
  const canChange = usePermissions().change;
  const { name, isPaused, processes, parkedCount, waitingCount, lagMs } = handler;
  return (
    <section class="card handler stack">
      <div class="section-heading">
        <h3>
          {name} <Badge state={isPaused ? 'paused' : processes.length > 0 ? 'active' : 'offline'} />
        </h3>
        {canChange && (
          <ActionButton
            label={`${isPaused ? 'Resume' : 'Pause'} ${name}`}
            onActivate={() => (isPaused ? resumeScope : pauseScope)({ handler: name })}
          >
            {isPaused ? 'Resume' : 'Pause'}
          </ActionButton>
        )}
      </div>
      <PropertyList
        properties={{
          Backlog: formatCount(waitingCount, 'job') + (parkedCount > 0 ? `, ${formatNumber(parkedCount)} parked` : ''),
          Lag: formatDuration(lagMs),
          Running: formatNumber(handler.runningCount),
          Dead: formatNumber(handler.deadCount),
          Limits: formatLimits(handler.limits),
          Matches: `${handler.types.join(', ')} from ${handler.sources.join(', ')}`,
          Group: handler.group,
          'Live processes': processes.join(', ') || 'none',
        }}
      />
      {canChange && <BackfillForm handler={name} />}
    </section>
  );
}

export function HandlersView(): JSX.Element {
  const canChange = usePermissions().change;
  const resource = useResource(['handlers'], (signal) => callApi('GET handlers', {}, { signal }), {
    refreshMs: REFRESH_MS,
  });
  if (!resource.data) return <ResourceStatus resource={resource} />;
  const { handlers, pauses, groups } = resource.data;
  return (
    <>
      <ResourceStatus resource={resource} />
      <h2>Registered handlers</h2>
      <div class="stack">
        {handlers.map((handler) => (
          <HandlerCard key={`${handler.group} ${handler.name}`} handler={handler} />
        ))}
        {handlers.length === 0 && <p class="card muted">No worker has registered a handler.</p>}
      </div>
      <h2>Pauses</h2>
      <PauseList pauses={pauses} />
      <h2>Worker groups</h2>
      <Table
        label="Worker groups"
        rows={groups}
        getKey={({ name }) => name}
        emptyText="No worker is registered."
        columns={{
          Group: ({ name }) => name,
          'Live processes': ({ processes }) => processes.join(', ') || 'none',
          Action:
            canChange &&
            (({ name, processes }) => (
              <ActionButton
                variant="danger"
                disabledReason={processes.length > 0 && 'The group has live processes.'}
                onActivate={() => removeGroup(name)}
              >
                Remove
              </ActionButton>
            )),
        }}
      />
    </>
  );
}
