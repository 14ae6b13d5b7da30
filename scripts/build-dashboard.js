// Bundles dashboard/ into a module of the package, so that no compiler or bundler has an asset to copy.
// With --check it writes nothing, and fails if that module is out of date.
import { globSync, readFileSync, writeFileSync } from 'node:fs';
import { buildSync } from 'esbuild';

const OUTPUT_PATH = 'src/webhooks/admin/dashboard.generated.ts';

function bundleEntryPoint(entryPoint) {
  const { outputFiles, metafile } = buildSync({
    entryPoints: [entryPoint],
    bundle: true,
    minify: true,
    write: false,
    metafile: true,
    legalComments: 'none',
    target: 'es2022',
  });
  return { text: outputFiles[0].text, inputPaths: Object.keys(metafile.inputs) };
}

function readLicense(packageName) {
  const [licensePath] = globSync(`node_modules/${packageName}/LICENSE*`);
  return `${packageName}:\n\n${readFileSync(licensePath, 'utf8').trim()}\n`;
}

const script = bundleEntryPoint('dashboard/main.tsx');
const style = bundleEntryPoint('dashboard/styles/index.css');
const packageNames = new Set(
  script.inputPaths.flatMap((path) => /(?<=node_modules\/)(?:@[^/]+\/)?[^/]+/.exec(path) ?? []),
);

const source = `// Generated from dashboard/ by scripts/build-dashboard.js. Do not edit.
/*! The script includes these packages.

${[...packageNames]
  .sort((left, right) => left.localeCompare(right, 'en'))
  .map(readLicense)
  .join('\n')}*/
export const SCRIPT: string = ${JSON.stringify(script.text)};
export const STYLE: string = ${JSON.stringify(style.text)};
`;

if (!process.argv.includes('--check')) writeFileSync(OUTPUT_PATH, source);
else if (readFileSync(OUTPUT_PATH, 'utf8') !== source) {
  console.error(`${OUTPUT_PATH} is out of date. Run "npm run build:dashboard".`);
  process.exitCode = 1;
}
