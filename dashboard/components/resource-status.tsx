import type { JSX } from 'preact';
import type { Resource } from '../use-resource.js';
import { Elapsed } from './time.js';

/** The age of a view's data, a button to reload it, and the error if the last load failed. */
export function ResourceStatus({ resource }: { resource: Resource<unknown> }): JSX.Element {
  const { updatedAt, error, reload } = resource;
  return (
    <>
      <p class={`resource-status ${error ? 'error' : 'muted'}`}>
        {updatedAt ? (
          <span>
            Updated <Elapsed since={updatedAt} /> ago
          </span>
        ) : (
          <span>{error ? 'Not loaded' : 'Loading…'}</span>
        )}
        <button onClick={reload}>Refresh</button>
      </p>
      <ResourceError resource={resource} />
    </>
  );
}

export function ResourceError({ resource }: { resource: Resource<unknown> }): JSX.Element | null {
  const { updatedAt, error, isLoading, reload } = resource;
  if (!error) return null;
  return (
    <p role="alert" class="notice error">
      <span>
        {error}
        {updatedAt && ' The data shown is out of date.'}
      </span>
      <button onClick={reload}>{isLoading ? 'Retrying…' : 'Try again'}</button>
    </p>
  );
}
