import { execFileSync } from 'node:child_process';

// A child process, because Jest has its own module registry.
const SCRIPT = `
  import { createRequire, registerHooks } from 'node:module';
  const importedUrls = [];
  registerHooks({ load: (url, context, nextLoad) => (importedUrls.push(url), nextLoad(url, context)) });
  const { cache } = createRequire(import.meta.url);
  const listPackages = () =>
    new Set([...importedUrls, ...Object.keys(cache)].flatMap((path) => /node_modules.([\\w@-]+)/.exec(path)?.[1] ?? []));
  const toolPackages = listPackages().add('@swc');
  const listLoadedPackages = () => [...listPackages().difference(toolPackages)];

  const { catalog } = await import('./src/webhooks/providers/catalog.ts');
  await import('./src/webhooks/providers/index.ts');
  const startSource = (name) => catalog[name]({ secret: 'secret' }).definition.checkOptions?.();
  startSource('stripe');
  const withStripe = listLoadedPackages();
  startSource('braintree');
  console.log(JSON.stringify({ withStripe, withBraintree: listLoadedPackages() }));
`;

test('the presets load no package until a source that needs one starts', () => {
  const output = execFileSync(process.execPath, [
    '--import',
    './test/support/register-swc.js',
    '--input-type=module',
    '-e',
    SCRIPT,
  ]);
  expect(JSON.parse(output.toString())).toEqual({ withStripe: [], withBraintree: ['sax'] });
});
