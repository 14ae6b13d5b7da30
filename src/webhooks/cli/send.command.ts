import type { Command } from 'commander';
import { catalog } from '../providers/catalog.js';
import { parseHttpUrl } from './arguments.js';
import { readEventFile } from './event-file.js';
import { CliError } from './cli.error.js';
import { createProvider, postSigned, addPostOptions, type PostOptions } from './signed-post.js';
import type { Terminal } from './terminal.js';

interface SendOptions extends PostOptions {
  id?: string;
  type?: string;
  raw?: boolean;
}

export function addSendCommands(program: Command, terminal: Terminal): void {
  const send = program
    .command('send')
    .description('sign and post an event as a provider would')
    .argument('<provider>', Object.keys(catalog).join(', '))
    .argument('<url>', 'such as http://localhost:3000/webhooks/payments', parseHttpUrl)
    .argument('[file]', "a JSON file with the payload, or - for standard input (default: the provider's sample)")
    .option('--type <type>', "the event's type, written to the provider's field or header")
    .option('--id <id>', "the event's id, written to the provider's field or header")
    .option('--raw', "send the file's bytes as they are");
  addPostOptions(send).action(async (name: string, url: string, file: string | undefined, options: SendOptions) => {
    const { id, type, raw = false } = options;
    if (raw && file === undefined) throw new CliError('usage', '--raw needs a file.');
    const provider = createProvider(name, options.option);
    const content = file === undefined ? {} : await readEventFile(file, raw, terminal.streams.stdin);
    await postSigned(terminal, provider, url, { ...content, id, type }, options);
  });

  program
    .command('keys')
    .description('generate a test key pair, to send as a provider that signs with a private key')
    .argument('<provider>')
    .action((name: string) => {
      const keys = createProvider(name, { publicKey: '' }).definition.generateKeys?.();
      if (!keys) throw new CliError('usage', `${name} signs with a shared secret, and needs no key pair.`);
      const text = `Public key, for the app:\n${keys.publicKey}\n\nPrivate key, for --secret:\n${keys.privateKey}`;
      terminal.printResult(keys, text.split('\n'));
    });
}
