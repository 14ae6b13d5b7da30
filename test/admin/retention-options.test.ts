import { hmac } from '../../src/webhooks/providers/index.js';
import { toSettings } from '../../src/webhooks/config/settings.js';

const DAY = 86_400_000;
const parseRetention = (retention, source = {}) =>
  toSettings({ sources: { payments: hmac({ secret: 'secret', ...source }) }, retention }, {});

test.each([
  [{ rowsMs: 3 * DAY - 1 }, {}, 'the retry window of the source "payments"'],
  [{ rowsMs: 4 * DAY }, { reconcile: { async *fetch() {}, overlapMs: 4 * DAY } }, 'the reconciliation window'],
  [{ rowsMs: 4 * DAY, payloadsMs: 5 * DAY }, {}, 'payloadsMs is above rowsMs'],
  [{ rowsMs: '30d' }, {}, 'rowsMs must be an integer'],
  [{ payloadsMs: NaN }, {}, 'payloadsMs must be an integer'],
  [{ days: 30 }, {}, 'no option "days"'],
  [{ payloadsMs: DAY, unhandled: 'false' }, {}, 'true or false'],
  [{}, {}, 'needs payloadsMs, rowsMs or both'],
])('retention %j fails startup', (retention, source, message) => {
  expect(() => parseRetention(retention, source)).toThrow(message);
});

test.each([{ rowsMs: 3 * DAY }, { payloadsMs: 0, rowsMs: 3650 * DAY }])('retention %j is accepted', (retention) => {
  expect(parseRetention(retention).retention).toEqual(retention);
});
