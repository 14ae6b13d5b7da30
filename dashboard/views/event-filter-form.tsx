import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import { STATUSES } from '../../src/webhooks/interfaces/webhook-status.interface.js';
import { SearchBox } from '../components/search-box.js';
import { parseTimeInput, readSubmittedForm, TimeInput } from '../components/time-input.js';
import { createEventsHref, navigateTo, type RouteQuery } from '../router.js';
import { useSetup } from '../session.js';

const TEXT_FIELDS = { source: 'Source', tenant: 'Tenant', type: 'Type' };
/** Only links set these, and they are displayed only when set. */
const LINKED_FIELDS = { eventId: 'Event id', orderingKey: 'Ordering key', error: 'Error', payload: 'Payload contains' };
const STATUS_OPTIONS = ['', 'pending,processing', ...STATUSES];
const HOUR_MS = 3_600_000;
const TIME_PRESETS = new Map([
  ['Last 15 minutes', HOUR_MS / 4],
  ['Last hour', HOUR_MS],
  ['Last 24 hours', 24 * HOUR_MS],
  ['Last 7 days', 7 * 24 * HOUR_MS],
]);

function toFilter({ preset = '', from, to, ...fields }: RouteQuery, current: RouteQuery): object {
  // Pasted text often has surrounding spaces, but a value from a link is exact.
  const entries = Object.entries(fields).map(([name, text]) => [name, text === current[name] ? text : text.trim()]);
  const presetMs = TIME_PRESETS.get(preset);
  return {
    ...(Object.fromEntries(entries) as object),
    from: presetMs ? new Date(Date.now() - presetMs).toISOString() : parseTimeInput(from),
    to: presetMs ? undefined : parseTimeInput(to),
  };
}

export function EventFilterForm({ filter, onRepeat }: { filter: RouteQuery; onRepeat: () => void }): JSX.Element {
  const setup = useSetup();
  const filterCount = Object.keys(filter).filter((name) => name !== 'search').length;
  const [isInitiallyOpen] = useState(() => innerWidth > 800);
  const hasTimeRange = Boolean(filter.from ?? filter.to);
  const [preset, setPreset] = useState('');
  const selectedPreset = preset || (hasTimeRange ? 'custom' : 'any');

  const submitFilter = (event: Event): void => {
    const previousHash = location.hash;
    navigateTo(createEventsHref({ ...toFilter(readSubmittedForm(event), filter) }));
    setPreset('');
    if (location.hash === previousHash) onRepeat();
  };
  const linkedFields = Object.entries(LINKED_FIELDS).filter(([name]) => filter[name]);
  return (
    <form role="search" onSubmit={submitFilter}>
      <SearchBox value={filter.search} />
      <details open={isInitiallyOpen}>
        <summary>Filters{filterCount > 0 && ` (${filterCount})`}</summary>
        <div class="filters">
          {[...Object.entries(TEXT_FIELDS), ...linkedFields].map(([name, label]) => (
            <label key={`${name} ${filter[name]}`}>
              {label}
              <input
                name={name}
                defaultValue={filter[name]}
                list={name === 'source' ? 'sources' : undefined}
                autocapitalize="off"
                spellcheck={false}
              />
            </label>
          ))}
          <label key={`status ${filter.status}`}>
            Status
            <select name="status">
              {[...new Set([...STATUS_OPTIONS, filter.status ?? ''])].map((status) => (
                <option value={status} selected={status === (filter.status ?? '')}>
                  {status.replaceAll(',', ' or ') || 'Any'}
                </option>
              ))}
            </select>
          </label>
          <label>
            Received
            <select name="preset" value={selectedPreset} onChange={(event) => setPreset(event.currentTarget.value)}>
              <option value="any">Any time</option>
              {[...TIME_PRESETS.keys()].map((label) => (
                <option value={label}>{label}</option>
              ))}
              <option value="custom">Custom range</option>
            </select>
          </label>
          {selectedPreset === 'custom' && (
            <>
              <TimeInput key={`from ${filter.from}`} label="From" name="from" value={filter.from} />
              <TimeInput key={`to ${filter.to}`} label="Before" name="to" value={filter.to} />
            </>
          )}
          <button>Apply filters</button>
        </div>
      </details>
      <datalist id="sources">
        {setup?.sources.map(({ name }) => (
          <option value={name} />
        ))}
      </datalist>
    </form>
  );
}
