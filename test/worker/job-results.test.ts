import { PermanentFailure, RetryLater } from '../../src/webhooks/index.js';
import { createDraft } from '../../src/webhooks/routing/event-draft.js';
import { RegistrySnapshot } from '../../src/webhooks/routing/registry-snapshot.js';
import { routeEvent } from '../../src/webhooks/routing/route-event.js';
import { recordCrash, recordFailure } from '../../src/webhooks/worker/job-result.js';

const HOUR = 3_600_000;
const retry = { attempts: 3, backoff: (attempt) => attempt * 100 };
const createEntry = (fields = {}) => ({ name: 'credit', state: 'waiting' as const, attempts: 0, ...fields });

test.each([
  ['a first error', {}, new Error('No.'), { entry: { state: 'waiting', attempts: 1 }, delayMs: 100 }],
  ['the last error', { attempts: 2 }, new Error('No.'), { entry: { state: 'dead', attempts: 3 } }],
  [
    'an error after a manual retry',
    { attempts: 3, forgiven: 3 },
    new Error('No.'),
    { entry: { attempts: 4 }, delayMs: 100 },
  ],
  ['PermanentFailure', {}, new PermanentFailure('No.'), { entry: { state: 'dead', attempts: 1 } }],
  ['RetryLater', {}, new RetryLater(7), { entry: { state: 'deferred', attempts: 0 }, delayMs: 7 }],
  ['RetryLater after the retry window', { deferredSince: 0 }, new RetryLater(7), { entry: { state: 'dead' } }],
])('the result of %s', (_description, fields, error, expected) => {
  expect(recordFailure(createEntry(fields), error, retry, 2 * HOUR)).toMatchObject(expected);
});

test('the fifth crash makes a job dead, although attempts remain', () => {
  const entry = createEntry();
  const states = Array.from({ length: 5 }, () => {
    recordCrash(entry, 32, 0);
    return entry.state;
  });
  expect(states).toEqual([...Array(4).fill('waiting'), 'dead']);
});

/** Each version is `group:name,name`, and later ones are newer. */
function createSnapshot(descriptions: string[]) {
  const versions = descriptions.map((description, index) => {
    const [group, names] = description.split(':');
    const handlers = names.split(',').map((name) => ({ names: [name], sources: ['shop'], types: ['*'], limits: {} }));
    const workers = [{ processName: 'host:1', expiresAt: Infinity }];
    return { id: description, group, handlers, createdAt: index, liveSince: index, seenAt: 9, workers };
  });
  return new RegistrySnapshot(versions, [], 9, 1000);
}

test.each([
  ['the version that contains the others', ['default:a,b', 'default:a'], [], ['a', 'b'], []],
  ['the newest version if none contains the others', ['default:a', 'default:b'], [], ['b'], ['a']],
  ['the version whose handler has started', ['default:a', 'default:b'], ['a'], ['a'], ['b']],
  ['every group', ['default:a', 'mail:b'], [], ['a', 'b'], []],
])('G13: the plan runs %s', (_description, versions, startedNames, expectedRun, expectedParked) => {
  const { run, parked } = createSnapshot(versions).getPlanAfterStart('shop', 'paid', startedNames);
  expect([run, parked].map((routes) => routes.map(({ name }) => name))).toEqual([expectedRun, expectedParked]);
});

test.each([
  [
    'both stay parked if its replacement may be the finished one renamed',
    'default:renamed',
    ['succeeded', 'parked', 'parked'],
  ],
  ['it is superseded if it was only removed', 'default:other', ['succeeded', 'superseded', 'waiting']],
])(
  'G13: when a deploy removes a finished handler and one that never ran, %s',
  (_description, version, expectedStates) => {
    const handlers = [createEntry({ name: 'finished', state: 'succeeded', attempts: 1 }), createEntry()];
    if (version === 'default:other') handlers.push(createEntry({ name: 'other' }));
    const event = { source: 'shop', status: 'pending', progress: JSON.stringify({ handlers }), commits: null };
    const draft = createDraft({ event, jobs: [] }, 'paid', false);
    routeEvent(draft, createSnapshot([version]), 9);
    expect(draft.progress.handlers.map(({ state }) => state)).toEqual(expectedStates);
  },
);
