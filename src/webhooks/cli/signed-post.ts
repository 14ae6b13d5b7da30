import { Option, type Command } from 'commander';
import { getErrorMessage } from '../common/text.js';
import { SECOND } from '../common/time.js';
import { catalog } from '../providers/catalog.js';
import type { Provider } from '../providers/core/provider.js';
import { WebhookRequest } from '../providers/core/request.js';
import type { HttpResponse, Outcome, OutgoingRequest } from '../providers/core/types.js';
import {
  composeRequest,
  readResponse,
  signRequest,
  getWrongKey,
  type RequestDraft,
  type ReceivedResponse,
} from '../signing/signed-request.js';
import { addHeader, addProviderOption, createIntegerParser } from './arguments.js';
import { CliError } from './cli.error.js';
import { sendRequest } from './http.js';
import type { Terminal } from './terminal.js';

export interface PostOptions {
  secret?: string;
  option?: object;
  header?: Record<string, string>;
  copies: number;
  wrongSignature?: boolean;
  age: number;
}

/** The options that `send` and `forward` share. */
export function addPostOptions(command: Command): Command {
  const secret = 'the signing secret; for a public-key provider, the private key';
  return command
    .addOption(new Option('--secret <secret>', secret).env('WEBHOOK_SECRET'))
    .option(
      '-o, --option <name=value>',
      'an option of the provider, such as header=x-sig; repeatable',
      addProviderOption,
    )
    .option('-H, --header <name:value>', 'a further header; repeatable', addHeader)
    .option('--copies <count>', 'send the same request this many times at once', createIntegerParser(1, 500), 1)
    .option('--wrong-signature', 'sign with a key that the app does not have')
    .option('--age <seconds>', 'sign as if sent this long ago', createIntegerParser(-1e9, 1e9), 0);
}

/** Accepts a factory's name, in any case and with or without hyphens. */
export function createProvider(name: string, options: object = {}): Provider {
  const normalizedName = name.replaceAll('-', '').toLowerCase();
  const factory = Object.entries(catalog).find(([providerName]) => providerName.toLowerCase() === normalizedName)?.[1];
  if (!factory) throw new CliError('usage', `There is no provider "${name}". Use: ${Object.keys(catalog).join(', ')}.`);
  return factory(options);
}

function buildSignedRequest(
  provider: Provider,
  url: string,
  draft: RequestDraft,
  options: PostOptions,
): OutgoingRequest {
  const { definition, credential } = provider;
  const keyInOption = !definition.generateKeys && typeof credential.value === 'string' ? credential.value : undefined;
  const key = options.wrongSignature ? getWrongKey(provider) : (keyInOption ?? options.secret);
  if (!key) throw new CliError('usage', 'Pass the signing secret in WEBHOOK_SECRET or with --secret.');
  try {
    if (!options.wrongSignature && !definition.generateKeys) definition.checkCredential?.(key);
    definition.checkOptions?.();
    const request = composeRequest(provider, url, { ...draft, headers: { ...draft.headers, ...options.header } });
    return signRequest(provider, request, { key, sentAt: new Date(Date.now() - options.age * SECOND) });
  } catch (error) {
    throw new CliError('usage', `Could not sign as ${definition.name}: ${getErrorMessage(error)}`);
  }
}

/** Some providers expect 200 for everything, and read the verdict from the body. */
function isAccepted(provider: Provider, request: WebhookRequest, { status, text }: ReceivedResponse): boolean {
  const matchesReply = ({ status: expected, json, body }: HttpResponse): boolean =>
    status === expected && text === (json === undefined ? body : JSON.stringify(json));
  const failures: Outcome[] = ['refused', 'tryAgain'];
  return (
    status >= 200 && status < 300 && !failures.some((outcome) => matchesReply(provider.getResponse(outcome, request)))
  );
}

function parseEvents(provider: Provider, request: WebhookRequest): { id: string; type: string }[] {
  try {
    return provider.read(request, undefined).map(({ id, type }) => ({ id, type }));
  } catch {
    // The user may be testing a malformed body.
    return [];
  }
}

/** Signs the event, posts it and prints the responses. Fails unless every request is accepted. */
export async function postSigned(
  terminal: Terminal,
  provider: Provider,
  url: string,
  draft: RequestDraft,
  options: PostOptions,
): Promise<void> {
  const outgoing = buildSignedRequest(provider, url, draft, options);
  const replies = await Promise.all(Array.from({ length: options.copies }, () => sendRequest(outgoing, readResponse)));
  const request = new WebhookRequest(outgoing.method, outgoing.url, outgoing.headers, outgoing.body);
  const events = parseEvents(provider, request);
  const responses = replies.map((reply) => ({
    status: reply.status,
    body: reply.text,
    accepted: isAccepted(provider, request, reply),
  }));
  terminal.printResult({ events, answers: responses }, [
    ...events.map(({ id, type }) => `Sent ${type} ${id}`),
    ...responses.map(({ status, body }) => `${status} ${body.slice(0, 500)}`),
  ]);
  if (responses.some(({ accepted }) => !accepted))
    throw new CliError('failed', "Not accepted. The app's log has the cause.");
}
