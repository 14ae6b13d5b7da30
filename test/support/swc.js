// Nest's dependency injection needs decorator metadata, which neither Node.js nor esbuild emits.
export const SWC_OPTIONS = {
  jsc: {
    target: 'esnext',
    parser: { syntax: 'typescript', decorators: true },
    transform: { legacyDecorator: true, decoratorMetadata: true, useDefineForClassFields: false },
  },
};
