import type { Command } from 'commander';
import type { StoredRequest } from '../admin/api-types.js';
import type { RequestDraft } from '../signing/signed-request.js';
import { AdminClient, addAdminCommand, type AdminOptions } from './admin-client.js';
import { parseRowId, parseHttpUrl } from './arguments.js';
import { CliError } from './cli.error.js';
import { createProvider, postSigned, addPostOptions, type PostOptions } from './signed-post.js';
import type { Terminal } from './terminal.js';

interface ForwardOptions extends AdminOptions, PostOptions {
  id?: string;
}

/** They describe the original request's route, and would make the app check the signature against another URL. */
const ROUTING_HEADERS = /^(host|forwarded|x-forwarded-.*)$/;

function toDraft({ eventId, type, payload, body, headers }: StoredRequest, newId: string | undefined): RequestDraft {
  const raw = body === undefined || newId !== undefined ? undefined : Buffer.from(body, 'base64');
  if (!raw && payload === undefined) throw new CliError('failed', 'The event has no readable payload to send.');
  const forwardedHeaders = Object.entries(headers).filter(([name]) => !ROUTING_HEADERS.test(name));
  const id = newId ?? eventId;
  const rewrittenHeaders = forwardedHeaders.map(([name, value]) => [name, value === eventId ? id : value] as const);
  return { id, type, payload, raw, headers: Object.fromEntries(rewrittenHeaders) };
}

export function addForwardCommand(program: Command, terminal: Terminal): void {
  const forward = addAdminCommand(program, 'forward', 'sign a stored event again and post it to a local app')
    .argument('<id>', 'from "events"', parseRowId)
    .argument('<url>', "the local app; if it has no path, the source's path is added", parseHttpUrl)
    .option('--id <id>', 'send it under a new id, so that it is not a duplicate of a previous forward');
  addPostOptions(forward).action(async (id: number, target: string, options: ForwardOptions) => {
    const stored = await new AdminClient(options).call('GET events/:id/request', {}, { id });
    const url = new URL(target);
    if (url.pathname === '/') url.pathname = stored.path;
    const provider = createProvider(stored.provider, options.option);
    await postSigned(terminal, provider, url.href, toDraft(stored, options.id), options);
  });
}
