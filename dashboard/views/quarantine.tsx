import type { JSX } from 'preact';
import { callApi, iterateChangeSteps, sendChange } from '../api.js';
import { ActionButton } from '../components/action-button.js';
import { Badge } from '../components/event-table.js';
import { ForwardPager } from '../components/pager.js';
import { ResourceStatus } from '../components/resource-status.js';
import { Table } from '../components/table.js';
import { Time } from '../components/time.js';
import { formatBytes, formatCount, formatNumber, formatSource } from '../format.js';
import { startConfirmedOperation, startOperation } from '../operations/operation-store.js';
import type { RouteQuery } from '../router.js';
import { usePermissions } from '../session.js';
import { useResource } from '../use-resource.js';

const REFRESH_MS = 10_000;

function reverifySource(source: string): void {
  startOperation(`Reverify: ${source}`, async ({ report, signal }) => {
    const totals = { stored: 0, duplicates: 0, failed: 0 };
    let text = '';
    let lastError: string | undefined;
    for await (const step of iterateChangeSteps('POST reverify', { source }, signal)) {
      for (const field of ['stored', 'duplicates', 'failed'] as const) totals[field] += step[field];
      lastError = step.error ?? lastError;
      text =
        `Stored the events of ${formatCount(totals.stored, 'request')}. ${formatCount(totals.duplicates, 'duplicate')}; ` +
        `${formatNumber(totals.failed)} still unverified.`;
      report({ text });
    }
    const sentences = [text, signal.aborted && 'Stopped.', lastError];
    return { text: sentences.filter(Boolean).join(' '), isFailure: totals.failed > 0 };
  });
}

function clearSource(source: string): void {
  const confirmation = {
    title: `Delete all quarantined requests of ${source}?`,
    paragraphs: ['They can no longer be reverified. This includes requests that arrive before you confirm.'],
    confirmLabel: 'Delete',
    isDestructive: true,
  };
  startConfirmedOperation(`Clear quarantine: ${source}`, confirmation, async () => {
    const { count } = await sendChange('POST quarantine/clear', { source });
    return { text: `Deleted ${formatCount(count, 'request')}.` };
  });
}

export function QuarantineView({ query }: { query: RouteQuery }): JSX.Element {
  const canChange = usePermissions().change;
  const resource = useResource(['quarantine', query], (signal) => callApi('GET quarantine', query, { signal }), {
    refreshMs: REFRESH_MS,
    keepsPreviousData: true,
  });
  if (!resource.data) return <ResourceStatus resource={resource} />;
  const { requests, next, usedBytes, maxBytes } = resource.data;
  const sources = [...new Set(requests.map(({ source }) => source))].sort();
  return (
    <>
      <ResourceStatus resource={resource} />
      <p class="muted">
        Requests that failed verification. Their content is never displayed. Correct the secret, then reverify.{' '}
        {maxBytes > 0 && usedBytes !== undefined && `${formatBytes(usedBytes)} of ${formatBytes(maxBytes)} are in use.`}
      </p>
      {maxBytes === 0 && (
        <p class="notice warning">The quarantine option is not set, so rejected requests are not kept.</p>
      )}
      {canChange &&
        sources.map((source) => (
          <div key={source} class="toolbar">
            <ActionButton onActivate={() => reverifySource(source)}>Reverify {source}</ActionButton>
            <ActionButton variant="danger" onActivate={() => clearSource(source)}>
              Clear {source}
            </ActionButton>
          </div>
        ))}
      <ForwardPager path="/quarantine" query={query} next={next}>
        <Table
          label="Quarantined requests"
          rows={requests}
          getKey={({ id }) => id}
          emptyText="The quarantine is empty."
          columns={{
            Received: ({ receivedAt }) => <Time at={receivedAt} />,
            Source: formatSource,
            Reason: ({ reason }) => <Badge state={reason} />,
            Size: ({ bytes }) => formatBytes(bytes),
          }}
        />
      </ForwardPager>
    </>
  );
}
