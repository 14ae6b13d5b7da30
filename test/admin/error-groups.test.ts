import * as fc from 'fast-check';
import { getErrorGroup, summarizeError } from '../../src/webhooks/common/error-groups.js';
import { toIndexKey } from '../../src/webhooks/common/index-keys.js';

const getStoredGroup = (message: string) => getErrorGroup(summarizeError(`book2: ${message}`));
const LONG_SQL = `insert into "ledger" (${'"column", '.repeat(30)}"last") values `;

test.each([
  ['connect ECONNREFUSED 127.0.0.1:5432', 'connect ECONNREFUSED 127.0.0.1:6379', '5432'],
  ['connect ECONNREFUSED ::1:5432', 'connect ECONNREFUSED ::1:6379', '5432'],
  ['timeout at db.internal:5432', 'timeout at db.internal:6379', '5432'],
  ['E1001', 'E2047', 'E1001'],
  ['Provider error E1001.', 'Provider error E2047.', 'E1001'],
  ['ORA-00942: failed', 'ORA-00060: failed', '00942'],
  ['Request failed with status code 503', 'Request failed with status code 404', '503'],
  ['503 Error', '404 Error', '503'],
  ['upload to s3 failed', 'upload to r2 failed', 's3'],
  [`${LONG_SQL} - deadlock detected`, `${LONG_SQL} - duplicate key`, 'deadlock detected'],
  [`${LONG_SQL} a ${LONG_SQL}`, `${LONG_SQL} b ${LONG_SQL}`, 'insert into'],
])('different causes are separate groups (%#)', (first, second, cause) => {
  expect(getStoredGroup(first)).not.toBe(getStoredGroup(second));
  expect(getStoredGroup(first)).toContain(cause);
});

test.each([
  ['Order 100 not found', 'Order 7 not found'],
  ['Order #100 not found', 'Order #12345 not found'],
  ['No user ada@example.com.', "No user o'neil+shop@mail.example.org."],
  ['no charge ch_3Nq1x', 'no charge ch_9Zz8abc'],
  ['invoice INV-2047 is void', 'invoice INV-13 is void'],
  ['late at 2027-01-01T10:20:30.000Z', 'late at 2027-02-03T04:05:06.789Z'],
  ['id 0b9c1a52-7f1e-4c55-9a43-1f2e3d4c5b6a', 'id fe9c1a52-0000-4c55-9a43-1f2e3d4c5b00'],
  [`${LONG_SQL} (1, 'a@b.co') - duplicate key`, `${LONG_SQL} (123456, 'someone@example.com') - duplicate key`],
])('errors that differ only in ids are one group (%#)', (first, second) => {
  expect(getStoredGroup(first)).toBe(getStoredGroup(second));
});

test('a summary fits its column, and its group is found by the message and by the group itself', async () => {
  const word = fc.oneof(
    fc.string({ unit: 'binary', maxLength: 6 }),
    fc.constantFrom(
      'ord_12',
      '7',
      ' ',
      ': ',
      'E1001',
      'a@b.co',
      'HTTP 503',
      '127.0.0.1:80',
      '\0',
      '\ud800',
      'x'.repeat(60),
    ),
  );
  const property = fc.property(fc.array(word, { maxLength: 40, size: 'max' }), (words) => {
    const message = `book: ${words.join(' ')}`;
    const summary = summarizeError(message);
    expect(toIndexKey(summary)).toBe(summary);
    const group = getErrorGroup(summary);
    expect([getErrorGroup(message), getErrorGroup(group)]).toEqual([group, group]);
  });
  await fc.assert(property, { seed: 1, numRuns: 2000 });
});

test('the group of a long error in a row of format 1 matches itself', () => {
  const group = getErrorGroup(toIndexKey(`book: order 12345 ${LONG_SQL}`));
  expect(group).toMatch(/^book: order \* insert into.*…$/);
  expect(getErrorGroup(group)).toBe(group);
});
