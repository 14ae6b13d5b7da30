// Prints the tables of docs/performance.md, which describes the method. Each round's figures go to stderr.
import { Argument, Command, Option } from 'commander';
import { Harness, type Scenario } from './benchmark-harness.js';
import { STORAGE_SCENARIOS } from './storage-scenarios.js';
import { TARGET_SCENARIOS } from './targets.js';
import { TOOL_SCENARIOS } from './tool-scenarios.js';
import { measureVerification } from './verification.js';
import { WORKLOAD_SCENARIOS } from './workload-scenarios.js';

const SCENARIOS: Record<string, Scenario> = {
  ...TARGET_SCENARIOS,
  ...WORKLOAD_SCENARIOS,
  ...STORAGE_SCENARIOS,
  ...TOOL_SCENARIOS,
  verification: measureVerification,
};

const command = new Command('bench')
  .addArgument(new Argument('[scenarios...]', 'default: all').choices(Object.keys(SCENARIOS)))
  .addOption(
    new Option('--database <name>', 'for scenarios that name none')
      .choices(['mariadb', 'mysql', 'postgres'])
      .default('mariadb'),
  )
  .option('--rounds <count>', 'each figure is the median of this many rounds', Number, 3)
  .option('--scale <factor>', 'multiplies the event counts', Number, 1)
  .option('--inbox-only', 'skips the reference apps of throughput comparisons')
  .parse();

const harness = new Harness(command.opts());
console.log('| Workload | Reference (app + database CPU per event) | Inbox | Ratio |\n| --- | ---: | ---: | ---: |');
try {
  for (const name of command.args.length > 0 ? command.args : Object.keys(SCENARIOS)) {
    for (const row of await (SCENARIOS[name] as Scenario)(harness)) console.log(`| ${row.join(' | ')} |`);
    await harness.stopApps();
  }
} finally {
  await harness.stopApps().finally(() => harness.stopServers());
}
