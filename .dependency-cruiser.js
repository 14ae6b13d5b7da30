// A directory imports only from earlier layers and from its own. CONTRIBUTING.md describes them.
const LAYERS = [
  ['common/'],
  ['providers/'],
  ['interfaces/', 'errors/', 'signing/'],
  ['config/', 'decorators/', 'events/'],
  ['database/', 'store/', 'encryption/'],
  ['repositories/', 'transactions/', 'adapters/'],
  ['telemetry/', 'http/'],
  ['routing/'],
  ['ingestion/'],
  ['receiver/', 'worker/'],
  ['maintenance/'],
  ['dispatch/'],
  ['management/'],
  ['admin/'],
  ['[^/]+$'],
  ['testing/', 'cli/'],
];

const toPattern = (layers) => `^src/webhooks/(${layers.flat().join('|')})`;

export default {
  forbidden: [
    { name: 'no-cycle', severity: 'error', from: {}, to: { circular: true } },
    { name: 'unresolved-import', severity: 'error', from: {}, to: { couldNotResolve: true, path: '^[.]' } },
    {
      name: 'directory-without-layer',
      severity: 'error',
      from: { path: '^src/webhooks/', pathNot: toPattern(LAYERS) },
      to: {},
    },
    ...LAYERS.slice(0, -1).map((layer, index) => ({
      name: `layer-${index}-imports-upward`,
      severity: 'error',
      from: { path: toPattern([layer]) },
      to: { path: toPattern(LAYERS.slice(index + 1)) },
    })),
  ],
  // Type imports count too.
  options: { tsPreCompilationDeps: true, exclude: 'node_modules' },
};
