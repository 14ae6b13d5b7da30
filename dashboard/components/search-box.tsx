import type { JSX } from 'preact';
import { usePermissions } from '../session.js';

export function SearchBox({ value }: { value?: string }): JSX.Element {
  const label = usePermissions().readContent ? 'Id, key or payload text' : 'Event id or key';
  return (
    <div class="search-box">
      <input
        key={value}
        name="search"
        type="search"
        defaultValue={value}
        aria-label={label}
        placeholder={label}
        autocapitalize="off"
        spellcheck={false}
      />
      <button class="primary">Search</button>
    </div>
  );
}
