import { defineProvider } from '../core/provider.js';
import { createStandardDescribers, createStandardScheme } from '../core/standard-scheme.js';

/** For senders that use Svix, such as Clerk and Resend. */
export const svix = defineProvider(() => ({
  name: 'svix',
  ...createStandardScheme({ prefix: 'svix' }),
  ...createStandardDescribers('user.created', 'svix'),
  // Clerk's email and SMS events contain sign-in credentials.
  secretFields: ['otp_code', 'magic_link', 'action_url', 'token'],
}));
