import type { Command } from 'commander';
import { AdminClient, addAdminCommand, type AdminOptions } from './admin-client.js';
import type { Terminal } from './terminal.js';

export function addReencryptCommand(program: Command, terminal: Terminal): void {
  addAdminCommand(program, 'reencrypt', 'encrypt every stored row with the first of encryption.keys').action(
    async (options: AdminOptions) => {
      let count = 0;
      for await (const step of new AdminClient(options).callInSteps('POST reencrypt', {})) {
        count += step.count;
        if (step.next) terminal.printProgress(`Encrypted ${count} so far`);
      }
      terminal.printResult({ count }, [`Encrypted ${count} of the stored rows.`]);
    },
  );
}
