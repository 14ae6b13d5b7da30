// Delivers events to two instances while they, Redis and the database are killed and frozen. See docs/guarantees.md.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Command, Option } from 'commander';
import { createDatabase } from '../support/databases.js';
import { startProxyServer } from '../support/proxy-server.js';
import { getFreePort, startServer } from '../support/servers.js';
import { countViolations, countRows, createAuditTables } from './audit.js';
import { buildInstance, MUTATIONS } from './build.js';
import { FAULTS, Instance, LEASE_MS } from './faults.js';
import { createRandom } from './random.js';
import { createEvents, Sender } from './sender.js';

const DATABASES = ['mysql', 'mariadb', 'postgres'];
const STALL_TIMEOUT_MS = 45_000;

const options = new Command('test:faults')
  .addOption(new Option('--databases <names...>').choices(DATABASES).default(DATABASES))
  .option('--events <count>', 'distinct events; a fifth of them are sent twice', Number, 100_000)
  .option('--rounds <count>', 'how often each fault is injected', Number, 5)
  .addOption(new Option('--adapter <orm>', 'handlers write through it').choices(['prisma', 'drizzle']))
  .option('--seed <text>', 'determines the events, their order and the faults', '1')
  .addOption(
    new Option('--without <safeguard>', 'remove this safeguard: the run must fail').choices(Object.keys(MUTATIONS)),
  )
  .parse()
  .opts();

/** Waits until at most `maxCount` events are unfinished. Returns false if the backlog stops shrinking first. */
async function waitForBacklog(maxCount: number, database: string): Promise<boolean> {
  let [minCount, shrankAt] = [Infinity, Date.now()];
  while (Date.now() - shrankAt < STALL_TIMEOUT_MS) {
    const unfinishedEvents = "webhook_events WHERE status IN ('pending', 'processing')";
    const backlog = await countRows(database, unfinishedEvents).catch(() => Infinity);
    if (backlog <= maxCount) return true;
    if (backlog < minCount) [minCount, shrankAt] = [backlog, Date.now()];
    await sleep(250);
  }
  return false;
}

/** Each fault is injected at a random point of its own slice of the deliveries, and may overlap the next ones. */
async function deliverUnderFaults(deliveries, sender: Sender, targets, database: string, random) {
  const faults = Array.from({ length: options.rounds }, () => random.shuffle(FAULTS)).flat();
  const sliceSize = Math.ceil(deliveries.length / faults.length);
  const recoveries = new Map();
  for (const [index, { name, target, inject }] of faults.entries()) {
    const subject = targets[target][random.nextInt(targets[target].length)];
    const injectAt = random.nextInt(sliceSize >> 1) + (sliceSize >> 2);
    // A freeze tests fencing only if another instance is running to claim the expired leases.
    await Promise.all(name === 'instance frozen' ? recoveries.values() : [recoveries.get(subject)]);
    await sender.sendAll(deliveries.slice(index * sliceSize, (index + 1) * sliceSize), (deliveryIndex) => {
      if (deliveryIndex === injectAt) recoveries.set(subject, inject(subject));
    });
    if (name === 'instance frozen') await recoveries.get(subject);
    // Lets the handlers catch up with the sender, so that faults are injected throughout the processing too.
    if (!(await waitForBacklog(sliceSize / 2, database))) break;
  }
  await Promise.all(recoveries.values());
  // If the last fault was a freeze, the resumed instance needs time to attempt its stale commits before the audit.
  await sleep(LEASE_MS);
}

async function runFaultTest(kind: string, bundlePath: string): Promise<boolean> {
  const random = createRandom(options.seed);
  const [server, redis] = await Promise.all([startServer(kind, { durable: true }), startServer('redis')]);
  const { url: database } = await createDatabase(server.url);
  const proxy = await startProxyServer(database);
  const settings = {
    database: proxy.url,
    redis: redis.url,
    secret: randomUUID(),
    leaseMs: LEASE_MS,
    adapter: options.adapter,
  };
  const ports = [await getFreePort(), await getFreePort()];
  const instances = ports.map((port) => new Instance(bundlePath, { ...settings, port, version: 0 }));
  const sender = new Sender(ports, settings.secret);
  try {
    await createAuditTables(database);
    await Promise.all(instances.map((instance) => instance.start()));
    const startedAt = Date.now();
    const events = createEvents(options.events, random);
    const deliveries = random.shuffle([...events, ...random.shuffle(events).slice(0, events.length / 5)]);
    const targets = {
      instance: instances,
      redis: [redis],
      database: [Object.assign(server, { proxy, databaseUrl: database })],
    };
    await deliverUnderFaults(deliveries, sender, targets, database, random);
    await waitForBacklog(0, database);

    const acknowledged = events.filter(({ id }) => sender.acknowledged.has(id));
    const violations = {
      ...(await countViolations(database, acknowledged)),
      'events never acknowledged': events.length - acknowledged.length,
      'instances that crashed by themselves': instances[0].crashCount + instances[1].crashCount,
    };
    const reexecutedCount = await countRows(database, 'webhook_events WHERE runs > 1');
    console.log(
      `\n${kind}, seed ${options.seed}: ${deliveries.length} deliveries, ${options.rounds * FAULTS.length} faults, ` +
        `${sender.retryCount} sent again, ${reexecutedCount} events run again, ${Math.round((Date.now() - startedAt) / 1000)} s`,
    );
    for (const [name, count] of Object.entries(violations)) console.log(`  ${name}: ${count}`);
    return Object.values(violations).every((count) => count === 0);
  } finally {
    proxy.close();
    await Promise.all([sender.close(), ...instances.map((instance) => instance.kill()), server.stop(), redis.stop()]);
  }
}

const bundlePath = await buildInstance(options.without);
for (const kind of options.databases) if (!(await runFaultTest(kind, bundlePath))) process.exitCode = 1;
console.log(process.exitCode ? '\nFAILED' : '\nPassed');
