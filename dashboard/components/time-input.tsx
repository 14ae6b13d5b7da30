import type { JSX } from 'preact';
import { formatLocalTime } from '../format.js';

interface TimeInputProps {
  label: string;
  name: string;
  value?: string;
  required?: boolean;
}

/** `min` and `max` make the browser reject a year that the API does not accept, in any time zone. */
export function TimeInput({ label, name, value, required }: TimeInputProps): JSX.Element {
  return (
    <label>
      {label}
      <input
        name={name}
        type="datetime-local"
        required={required}
        step={1}
        min="1970-01-02T00:00"
        max="9999-12-30T00:00"
        defaultValue={value && formatLocalTime(value)}
      />
    </label>
  );
}

export const parseTimeInput = (value: string | undefined): string | undefined =>
  value ? new Date(value).toISOString() : undefined;

/** Prevents the submission of a form, and returns its fields. */
export function readSubmittedForm(event: Event): Record<string, string> {
  event.preventDefault();
  return Object.fromEntries(new FormData(event.currentTarget as HTMLFormElement)) as Record<string, string>;
}
