import type { JSX } from 'preact';

/** Of bounded height. It is focusable so that the keyboard can scroll it. */
export function TextViewer({ label, text }: { label: string; text: string }): JSX.Element {
  return (
    <pre class="card" tabIndex={0} role="group" aria-label={label}>
      {text}
    </pre>
  );
}
