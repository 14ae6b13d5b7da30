import type { ComponentChildren, JSX } from 'preact';

interface ActionButtonProps {
  onActivate: () => void;
  /** Why the action does not apply now. The button keeps its position and can keep the focus. */
  disabledReason?: string | false;
  variant?: 'primary' | 'danger';
  label?: string;
  children: ComponentChildren;
}

/** A button that changes data. It ignores the second click of a double click, which may have been aimed at another. */
export function ActionButton({ onActivate, disabledReason, variant, label, children }: ActionButtonProps): JSX.Element {
  return (
    <button
      type="button"
      class={variant}
      aria-label={label}
      aria-disabled={Boolean(disabledReason)}
      title={disabledReason || undefined}
      onClick={({ detail: clickCount }) => clickCount > 1 || disabledReason || onActivate()}
    >
      {children}
    </button>
  );
}
