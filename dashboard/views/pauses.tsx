import type { JSX } from 'preact';
import { callApi, sendChange, type ApiResponse } from '../api.js';
import { ActionButton } from '../components/action-button.js';
import { ResourceStatus } from '../components/resource-status.js';
import { Table } from '../components/table.js';
import { readSubmittedForm } from '../components/time-input.js';
import { formatFilter } from '../format.js';
import { startConfirmedOperation, startOperation } from '../operations/operation-store.js';
import { usePermissions, useSetup } from '../session.js';
import { useResource } from '../use-resource.js';

type PauseScope = ApiResponse<'GET pauses'>['pauses'][number];

const REFRESH_MS = 5000;

export function pauseScope(scope: PauseScope): void {
  const description = formatFilter(scope);
  const confirmation = {
    title: `Pause ${description}?`,
    paragraphs: ['Events are still stored, and wait until you resume. A restart does not end the pause.'],
    confirmLabel: 'Pause',
  };
  startConfirmedOperation(`Pause: ${description}`, confirmation, async () => {
    await sendChange('POST pause', scope);
    return { text: 'Paused. Running jobs finish, and no others start.' };
  });
}

export function resumeScope(scope: PauseScope): void {
  startOperation(`Resume: ${formatFilter(scope)}`, async () => {
    await sendChange('POST resume', scope);
    return { text: 'Resumed.' };
  });
}

function PauseSourceForm(): JSX.Element {
  const submitPause = (event: Event): void => {
    const { source = '', tenant } = readSubmittedForm(event);
    pauseScope({ source, tenant });
  };
  return (
    <form class="toolbar" onSubmit={submitPause}>
      <label>
        Source
        <select name="source" required>
          {useSetup()?.sources.map(({ name }) => (
            <option value={name}>{name}</option>
          ))}
        </select>
      </label>
      {usePermissions().allTenants && (
        <label>
          Tenant (optional)
          <input name="tenant" autocapitalize="off" spellcheck={false} />
        </label>
      )}
      <button>Pause source</button>
    </form>
  );
}

export function PauseList({ pauses }: { pauses: PauseScope[] }): JSX.Element {
  const canChange = usePermissions().change;
  return (
    <>
      {canChange && <PauseSourceForm />}
      <Table<PauseScope>
        label="Pauses"
        rows={pauses}
        getKey={formatFilter}
        emptyText="Nothing is paused."
        columns={{
          Scope: formatFilter,
          Action: canChange && ((scope) => <ActionButton onActivate={() => resumeScope(scope)}>Resume</ActionButton>),
        }}
      />
    </>
  );
}

/** For a caller with a tenant, who cannot list handlers. The API limits each pause to that tenant. */
export function TenantPausesView(): JSX.Element {
  const resource = useResource(['pauses'], (signal) => callApi('GET pauses', {}, { signal }), {
    refreshMs: REFRESH_MS,
  });
  return (
    <>
      <ResourceStatus resource={resource} />
      <p class="muted">The pauses of your tenant. A pause of a handler or of a whole source is not listed.</p>
      {resource.data && <PauseList pauses={resource.data.pauses} />}
    </>
  );
}
