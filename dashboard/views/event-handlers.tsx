import type { JSX } from 'preact';
import type { EventDetail } from '../../src/webhooks/admin/api-types.js';
import { ActionButton } from '../components/action-button.js';
import { Badge } from '../components/event-table.js';
import { TextViewer } from '../components/text-viewer.js';
import { Time } from '../components/time.js';
import { formatCount } from '../format.js';
import { changeEvent } from '../operations/event-changes.js';
import { usePermissions } from '../session.js';

type HandlerOutcome = EventDetail['handlers'][number];

const WAIT_DESCRIPTIONS: Record<NonNullable<HandlerOutcome['waitingFor']>, string> = {
  worker: 'a live process that has its handler',
  slot: 'a free worker slot',
  retry: 'the next attempt',
  'ordering-key': 'another event of its ordering key to finish',
  'strict-order': 'an earlier event of its ordering key to succeed or be discarded (strictOrder)',
  concurrency: "capacity under the handler's concurrency limit",
  throttle: "the handler's throttle",
  debounce: 'the end of the debounce period',
  batch: 'its batch to fill or time out',
  pause: 'its paused handler, source or tenant to be resumed',
  deploy: 'the end of a deploy: workers of one group have different handlers. If that is intended, set worker.group',
};

function WaitNotice({ waitingFor, dueAt }: Pick<HandlerOutcome, 'waitingFor' | 'dueAt'>): JSX.Element | null {
  if (!waitingFor) return null;
  return (
    <p class="wait-reason">
      Waiting for {WAIT_DESCRIPTIONS[waitingFor]}
      {dueAt && ', due at '}
      <Time at={dueAt} />.
    </p>
  );
}

function FailedAttempt({ attempt, at, message, stack }: HandlerOutcome['errors'][number]): JSX.Element {
  return (
    <div class="attempt">
      <span class="muted">
        Attempt {attempt} failed at <Time at={at} />
      </span>
      <div class="error-text">{message}</div>
      {stack && (
        <details>
          <summary>Stack trace</summary>
          <TextViewer label="Stack trace" text={stack} />
        </details>
      )}
    </div>
  );
}

function describeMissingHandlers({ cleared, handlers, runs }: EventDetail, names: string[]): string | undefined {
  // Without this check, handlers that did run would be reported as never having run.
  if (cleared && handlers.length === 0 && runs > 0) {
    return `This event was executed ${formatCount(runs, 'time')}. Its handler results were ${cleared} with the payload.`;
  }
  const missingNames = names.filter((name) => !handlers.some((handler) => handler.name === name));
  if (missingNames.length > 0) return `No attempt is recorded for: ${missingNames.join(', ')}.`;
  return handlers.length === 0 ? 'No handler of this process matches this source and type.' : undefined;
}

/** `matchingNames` are the handlers that match the event now. */
export function EventHandlers({ event, matchingNames }: { event: EventDetail; matchingNames: string[] }): JSX.Element {
  const canReplay = usePermissions().change && !event.cleared;
  const isFinished = event.status === 'succeeded' || event.status === 'dead';
  const missingText = describeMissingHandlers(event, matchingNames);
  return (
    <div class="stack">
      {event.handlers.map(({ name, state, attempts, commits, deferralReason, errors, waitingFor, dueAt }) => (
        <section key={name} class="card handler">
          <div class="section-heading">
            <h3>
              {name} <Badge state={state} />{' '}
              <span class="muted">
                {formatCount(attempts, 'attempt')}
                {commits > 0 && `, ${formatCount(commits, 'committed transaction')}`}
                {deferralReason && `, deferred: ${deferralReason}`}
              </span>
            </h3>
            {canReplay && matchingNames.includes(name) && (
              <ActionButton
                label={`Replay ${name}`}
                disabledReason={
                  !(isFinished && state === 'succeeded') && 'Only a finished, successful handler can be replayed.'
                }
                onActivate={() => changeEvent('replay', event, name)}
              >
                Replay
              </ActionButton>
            )}
          </div>
          <WaitNotice waitingFor={waitingFor} dueAt={dueAt} />
          {errors.toReversed().map((error) => (
            <FailedAttempt key={error.at} {...error} />
          ))}
        </section>
      ))}
      {!event.handlers.some(({ waitingFor }) => waitingFor) && <WaitNotice waitingFor={event.waitingFor} />}
      {missingText && <p class="muted">{missingText}</p>}
    </div>
  );
}
