import type { JSX } from 'preact';
import { callApi } from '../api.js';
import { AuditTable } from '../components/audit-table.js';
import { ForwardPager } from '../components/pager.js';
import { ResourceStatus } from '../components/resource-status.js';
import { readSubmittedForm } from '../components/time-input.js';
import { createHref, navigateTo, type RouteQuery } from '../router.js';
import { useResource } from '../use-resource.js';

const FILTER_FIELDS = { actor: 'Actor', action: 'Action' };

export function AuditView({ query }: { query: RouteQuery }): JSX.Element {
  const resource = useResource(['audit', query], (signal) => callApi('GET audit', query, { signal }), {
    keepsPreviousData: true,
  });
  return (
    <>
      <ResourceStatus resource={resource} />
      <form
        class="filters"
        role="search"
        onSubmit={(event) => navigateTo(createHref('/audit', readSubmittedForm(event)))}
      >
        {Object.entries(FILTER_FIELDS).map(([name, label]) => (
          <label key={`${name} ${query[name]}`}>
            {label}
            <input name={name} defaultValue={query[name]} autocapitalize="off" spellcheck={false} />
          </label>
        ))}
        <button>Apply filters</button>
      </form>
      {resource.data && (
        <ForwardPager path="/audit" query={query} next={resource.data.next}>
          <AuditTable entries={resource.data.entries} />
        </ForwardPager>
      )}
    </>
  );
}
