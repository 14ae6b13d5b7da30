import * as fc from 'fast-check';
import { findDifferences, indentJson } from '../../dashboard/json-text.js';

const parameters = { seed: 1, numRuns: 300 };
const jsonText = fc.json({ maxDepth: 5 });

test('indentJson formats like JSON.stringify', async () => {
  await fc.assert(
    fc.property(jsonText, (text) => {
      const value = JSON.parse(text);
      expect(indentJson(JSON.stringify(value))).toBe(JSON.stringify(value, null, 2));
    }),
    parameters,
  );
});

test('indentJson changes only whitespace in a truncated text', async () => {
  await fc.assert(
    fc.property(jsonText, fc.nat(200), (text, length) => {
      const prefix = text.slice(0, length);
      expect(indentJson(prefix).replace(/\s/g, '')).toBe(prefix.replace(/\s/g, ''));
    }),
    parameters,
  );
});

test('indentJson keeps an integer that a double cannot represent', () => {
  expect(indentJson('{"id":12345678901234567891}')).toBe('{\n  "id": 12345678901234567891\n}');
});

test('findDifferences lists changed, added and removed fields', () => {
  const left = JSON.parse('{"amount":1,"items":[1,2],"note":null,"same":{}}');
  const right = JSON.parse('{"amount":"1","items":[1],"note":null,"same":{},"constructor":5}');
  expect([...findDifferences(left, right)]).toEqual([
    { path: '$.amount', left: 1, right: '1' },
    { path: '$.items[1]', left: 2, right: undefined },
    { path: '$.constructor', left: undefined, right: 5 },
  ]);
});
