import type { CanActivate } from '@nestjs/common';
import { z } from 'zod';
import { createOptionsSchema, functionSchema } from '../common/schema.js';

const MIN_TOKEN_LENGTH = 16;
const TOKEN_OPTIONS = ['token', 'readOnlyToken'] as const;
const EMPTY_TOKEN_MESSAGE = 'is empty or undefined. Check that its environment variable is set';

const isGuard = (guard: unknown): boolean =>
  typeof guard === 'function' || typeof (guard as CanActivate | undefined)?.canActivate === 'function';

const tokenSchema = z
  .string({ error: EMPTY_TOKEN_MESSAGE })
  .min(1)
  .min(MIN_TOKEN_LENGTH, `is too short: it needs ${MIN_TOKEN_LENGTH} characters. Try "openssl rand -hex 32"`)
  .regex(/^[!-~]+$/, 'contains a space, a line break or a non-ASCII character, which a header cannot transmit');

const GUARDS_MESSAGE = 'must be an array of one or more guards';
const DECORATORS_MESSAGE = 'must be an array, such as [Public()]';

/** The admin API always requires authentication, so a missing or invalid credential fails start-up. */
export const adminSchema = createOptionsSchema({
  token: tokenSchema,
  readOnlyToken: tokenSchema,
  authorize: functionSchema,
  guards: z.array(z.custom(isGuard, GUARDS_MESSAGE), { error: GUARDS_MESSAGE }).min(1),
  decorators: z.array(functionSchema, { error: DECORATORS_MESSAGE }),
}).superRefine((admin, context) => {
  const addIssue = (message: string, ...path: string[]): void => context.addIssue({ code: 'custom', message, path });
  for (const name of TOKEN_OPTIONS) if (name in admin && !admin[name]) addIssue(EMPTY_TOKEN_MESSAGE, name);
  if (!(admin.token ?? admin.readOnlyToken ?? admin.guards ?? admin.authorize))
    addIssue('needs a token, guards or authorize');
  if (admin.token && admin.token === admin.readOnlyToken) addIssue('must differ from admin.token', 'readOnlyToken');
});
