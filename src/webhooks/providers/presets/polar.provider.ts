import { createPolarList, type PolarCredentials } from '../clients/polar-deliveries.js';
import { defineProvider } from '../core/provider.js';
import {
  decodeSecret,
  isBase64Secret,
  createStandardDescribers,
  createStandardScheme,
} from '../core/standard-scheme.js';

export const polar = defineProvider<unknown, PolarCredentials>(({ reconcile }) => ({
  name: 'polar',
  // Polar's older endpoints sign with the secret string, its newer ones with the bytes that it encodes.
  ...createStandardScheme({
    deriveKeys: (secret) => (isBase64Secret(secret) ? [secret, decodeSecret(secret)] : [secret]),
  }),
  ...createStandardDescribers('order.paid'),
  secretFields: ['client_secret', 'customer_session_token', 'invitation_token', 'key'],
  checkCredential: undefined,
  poll: createPolarList(reconcile),
}));
