import type { Provider } from '../providers/core/provider.js';

export interface Source {
  name: string;
  provider: Provider;
}
