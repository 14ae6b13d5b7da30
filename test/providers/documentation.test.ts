import { readFileSync } from 'node:fs';
import { catalog } from '../../src/webhooks/providers/catalog.js';
import { createSender } from './support.js';

const page = readFileSync(new URL('../../docs/providers.md', import.meta.url), 'utf8');

/** Returns the cells of the rows under `heading` that start with a preset's name. */
function readTable(heading: string) {
  const section = page.split(`\n${heading}\n`)[1].split('\n#')[0];
  const rows = section.split('\n').filter((line) => line.startsWith('| `'));
  return rows.map((row) =>
    row
      .split('|')
      .slice(1, -1)
      .map((cell) => cell.trim()),
  );
}

const listNames = (cell: string) => Array.from(cell.matchAll(/`(\w+)`/g), ([, name]) => name);

const presetRows = readTable('## The presets');
const getDefinition = (name: string) => createSender(name).provider.definition;
const listPresetsWith = (hasFeature: (definition) => unknown) =>
  Object.keys(catalog)
    .filter((name) => hasFeature(getDefinition(name)))
    .sort();

test('the table has one row for each preset', () => {
  expect(presetRows.map(([cell]) => listNames(cell)[0]).sort()).toEqual(Object.keys(catalog).sort());
});

test.each(presetRows)(
  'the row of %s has its credential and tolerance',
  (nameCell, optionsCell, toleranceCell, _id, _type, keyCell) => {
    const { provider } = createSender(listNames(nameCell)[0]);
    expect(listNames(optionsCell)).toContain(provider.credential.option);
    expect(keyCell !== '').toBe(provider.definition.orderingKey !== undefined);
    // A conditional tolerance, such as "300 if signed", does not apply to every configuration.
    if (/^\d+ (if|with)/.test(toleranceCell)) return;
    expect(Number(toleranceCell.replace(',', '')) || undefined).toBe(provider.definition.toleranceSeconds);
  },
);

test.each([
  ['## Responses', ({ answers }) => answers],
  ['### One secret for all tenants', ({ tenant }) => tenant],
])('the table under "%s" names the presets that differ from the default', (heading, hasFeature) => {
  expect(
    readTable(heading)
      .flatMap(([cell]) => listNames(cell))
      .sort(),
  ).toEqual(listPresetsWith(hasFeature));
});
