import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import type { ReconcileResult } from '../../src/webhooks/admin/api-types.js';
import { callApi, type ApiResponse } from '../api.js';
import { ActionButton } from '../components/action-button.js';
import { Badge } from '../components/event-table.js';
import { ResourceStatus } from '../components/resource-status.js';
import { Table } from '../components/table.js';
import { parseTimeInput, readSubmittedForm, TimeInput } from '../components/time-input.js';
import { Elapsed, Time } from '../components/time.js';
import { formatCount, formatLocalTime, formatNumber, formatSource } from '../format.js';
import { requestConfirmation, startOperation } from '../operations/operation-store.js';
import { usePermissions, useSetup } from '../session.js';
import { useResource } from '../use-resource.js';

type RunningPoll = ApiResponse<'GET reconciliations'>['running'][number];

const RUNNING_REFRESH_MS = 1000;
const IDLE_REFRESH_MS = 5000;

function reconcileSource(source: string, since: string | undefined, setRequested: (value: boolean) => void): void {
  startOperation(`Reconcile: ${source}`, async ({ report, signal }) => {
    const isConfirmed =
      !since ||
      (await requestConfirmation({
        title: `Reconcile ${source} from ${formatLocalTime(since)}?`,
        paragraphs: ['Handlers run on every event since then of which the inbox has no record.'],
        confirmLabel: 'Reconcile',
      }));
    if (!isConfirmed) return undefined;
    report({ text: 'Polling the provider…' });
    const cancelOnStop = (): void => cancelPoll({ source });
    signal.addEventListener('abort', cancelOnStop);
    setRequested(true);
    // The server applies its own timeout to a poll that makes no progress.
    const response = await callApi('POST reconcile', { source, since }, { timeoutMs: Infinity }).finally(() => {
      signal.removeEventListener('abort', cancelOnStop);
      setRequested(false);
    });
    const results = 'results' in response ? response.results : [];
    const sumResults = (field: 'checked' | 'found'): number => results.reduce((sum, result) => sum + result[field], 0);
    const errors = results.flatMap(({ error }) => error ?? []);
    const summary = `Checked ${formatCount(sumResults('checked'))}, and stored ${formatNumber(sumResults('found'))} that had not been delivered.`;
    return { text: [summary, ...errors.slice(0, 3)].join(' '), isFailure: errors.length > 0 };
  });
}

function cancelPoll(scope: { source: string; tenant?: string }): void {
  startOperation(`Cancel reconciliation: ${formatSource(scope)}`, async () => {
    const { count } = await callApi('POST reconcile/cancel', scope);
    return { text: count > 0 ? `Cancelled ${formatCount(count, 'poll')}.` : 'No poll was running.' };
  });
}

function RunningPollNotice({ poll, loadedAt }: { poll: RunningPoll; loadedAt: number }): JSX.Element {
  const { source, tenant, elapsedMs, checked, found } = poll;
  return (
    <p class="notice warning">
      <span>
        Polling {formatSource(poll)} for <Elapsed since={loadedAt - elapsedMs} />: {formatNumber(checked)} checked,{' '}
        {formatNumber(found)} not delivered.
      </span>
      {usePermissions().change && <ActionButton onActivate={() => cancelPoll({ source, tenant })}>Cancel</ActionButton>}
    </p>
  );
}

function PollResult({ poll: { error, gap } }: { poll: ReconcileResult }): JSX.Element {
  return (
    <>
      <Badge state={error === undefined ? 'succeeded' : 'failed'} /> {error && <span class="error-text">{error}</span>}
      {gap && (
        <span class="error-text">
          Too old to check: <Time at={gap.from} /> to <Time at={gap.to} />
        </span>
      )}
    </>
  );
}

export function ReconciliationView(): JSX.Element {
  const canChange = usePermissions().change;
  const sources = useSetup()?.sources;
  const [isRequested, setRequested] = useState(false);
  const resource = useResource(['reconciliations'], (signal) => callApi('GET reconciliations', {}, { signal }), {
    refreshMs: ({ running }) => (isRequested || running.length > 0 ? RUNNING_REFRESH_MS : IDLE_REFRESH_MS),
  });
  if (!resource.data || !sources) return <ResourceStatus resource={resource} />;
  const { reconciliations, running } = resource.data;
  const submitPoll = (event: Event, source: string): void =>
    reconcileSource(source, parseTimeInput(readSubmittedForm(event).since), setRequested);
  return (
    <>
      <ResourceStatus resource={resource} />
      {sources.map(({ name, reconciles }) => (
        <section key={name}>
          <h2>{name}</h2>
          {reconciles && canChange && (
            <form class="toolbar" onSubmit={(event) => submitPoll(event, name)}>
              <TimeInput label="From (optional)" name="since" />
              <button>Reconcile now</button>
            </form>
          )}
          {running
            .filter(({ source }) => source === name)
            .map((poll) => (
              <RunningPollNotice key={poll.tenant ?? ''} poll={poll} loadedAt={resource.updatedAt!} />
            ))}
          <Table
            label={`Finished polls of ${name}`}
            rows={reconciliations.filter(({ source }) => source === name)}
            getKey={({ tenant }) => tenant}
            emptyText={reconciles ? 'No poll has finished yet.' : 'This source has no reconcile option.'}
            columns={{
              'Last finished': ({ ranAt }) => <Time at={ranAt} />,
              Tenant: ({ tenant }) => tenant,
              Since: ({ since }) => <Time at={since} />,
              Checked: ({ checked }) => formatNumber(checked),
              'Not delivered': ({ found }) => formatNumber(found),
              Result: (poll) => <PollResult poll={poll} />,
            }}
          />
        </section>
      ))}
    </>
  );
}
