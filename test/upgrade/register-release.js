// Resolves every import of the module's source to the compiled release at RELEASE_BUNDLE.
import { registerHooks } from 'node:module';

registerHooks({
  resolve: (specifier, context, resolveNext) =>
    resolveNext(specifier.startsWith('../../src/') ? process.env.RELEASE_BUNDLE : specifier, context),
});
