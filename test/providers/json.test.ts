import * as fc from 'fast-check';
import { parseJson } from '../../src/webhooks/providers/core/json.js';

/** Pairs of a JSON string and its expected value. */
const { value: documents } = fc.letrec<{ value: [string, unknown] }>((tie) => {
  const integer = fc.bigInt({ min: -(10n ** 22n), max: 10n ** 22n });
  const nearLimit = fc.integer({ min: -2, max: 2 }).map((offset) => 2n ** 53n + BigInt(offset));
  const text = fc.string({ unit: fc.constantFrom('"', '\\', ':', ' ', ',', '-', '9007199254740993', 'é') });
  const withDefaultParse = (json: string): [string, unknown] => [json, JSON.parse(json)];
  return {
    value: fc.oneof(
      { depthSize: 'small' },
      fc
        .oneof(integer, nearLimit)
        .map((n): [string, unknown] => [`${n}`, Number.isSafeInteger(Number(n)) ? Number(n) : `${n}`]),
      fc
        .constantFrom('0.9007199254740993', '9007199254740993.5', '9007199254740993e100', '1e-9007199254740993')
        .map(withDefaultParse),
      text.map((string) => withDefaultParse(JSON.stringify(string))),
      fc
        .array(tie('value'), { maxLength: 5 })
        .map((items): [string, unknown] => [
          `[${items.map(([json]) => json).join(',\r\n')}]`,
          items.map(([, value]) => value),
        ]),
      fc
        .tuple(text, tie('value'))
        .map(([name, [json, value]]): [string, unknown] => [`{${JSON.stringify(name)}:${json}}`, { [name]: value }]),
    ),
  };
});

test('exactly the integers that a number cannot hold become strings', async () => {
  await fc.assert(
    fc.property(documents, ([json, value]) => expect(parseJson(json)).toEqual(value)),
    { seed: 53, numRuns: 2000 },
  );
});

test.each(['{ 9007199254740993:1}', '[09007199254740993]', '[9007199254740993.]', '[9007199254740993.0.0]'])(
  'quoting does not make the invalid JSON %s valid',
  (json) => expect(() => parseJson(json)).toThrow(expect.objectContaining({ name: 'SyntaxError' })),
);

test.each([
  ['9007199254740993.0', '9007199254740993'],
  ['-9007199254740993.000', '-9007199254740993'],
  ['9007199254740993e0', '9007199254740993'],
  ['9007199254740993e1', '90071992547409930'],
  ['9.007199254740993E+15', '9007199254740993'],
  ['90071992.54740993e8', '9007199254740993'],
  ['0.9007199254740993e16', '9007199254740993'],
  ['90071992547409930e-1', '9007199254740993'],
  ['9007199254740991.0', 9007199254740991],
  ['1.7976931348623157e308', Number.MAX_VALUE],
  ['1e21', 1e21],
])('the number %s is parsed as %p', (token, expected) => {
  expect(parseJson(`{"id":${token},"text":" ${token}"}`)).toEqual({ id: expected, text: ` ${token}` });
});
