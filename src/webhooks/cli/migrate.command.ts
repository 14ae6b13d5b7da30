import { Option, type Command } from 'commander';
import type { DataSourceOptions } from 'typeorm';
import { getErrorMessage } from '../common/text.js';
import { buildMigrationScript, migrate } from '../database/migration-runner.js';
import { CliError } from './cli.error.js';
import type { Terminal } from './terminal.js';

interface MigrateOptions {
  databaseUrl?: string;
  print?: string | true;
  schema?: string;
}

const DATABASE_TYPES = ['mysql', 'mariadb', 'postgres', 'sqlite'];

function toDataSourceOptions(url: string | undefined, schema: string | undefined): DataSourceOptions {
  const [scheme, rest = ''] = url?.split(/:(.*)/s) ?? [];
  if (scheme === 'sqlite') return { type: 'better-sqlite3', database: rest };
  // TypeORM would drop the URL's query, and with it any TLS settings.
  if (scheme === 'mysql' || scheme === 'mariadb') return { type: scheme, url, extra: { uri: url } };
  if (scheme === 'postgres' || scheme === 'postgresql') return { type: 'postgres', url, schema };
  // The URL is omitted from the message, since it can contain a password.
  throw new CliError(
    'usage',
    'Set DATABASE_URL or --database-url to a mysql://, mariadb://, postgres:// or sqlite: URL. To print the SQL, ' +
      'the database type is enough: --print mysql.',
  );
}

async function runMigrations({ databaseUrl, print, schema }: MigrateOptions, terminal: Terminal): Promise<void> {
  const options = toDataSourceOptions(typeof print === 'string' ? `${print}:` : databaseUrl, schema);
  if (schema !== undefined && options.type !== 'postgres') throw new CliError('usage', '--schema is for PostgreSQL.');
  // Loaded only here, since TypeORM would slow the start of every other command.
  const [{ DataSource }, { connect, getDialect }] = await Promise.all([
    import('typeorm'),
    import('../database/connect.js'),
  ]);
  if (print) {
    const statements = buildMigrationScript(getDialect(options.type, schema));
    return terminal.printResult({ statements }, `${statements.join(';\n\n')};`.split('\n'));
  }

  const dataSource = await new DataSource(options).initialize().catch((error: unknown) => {
    throw new CliError('unreachable', `Could not connect to the database: ${getErrorMessage(error)}`);
  });
  try {
    const connections = await connect(dataSource, 2);
    const applied = await migrate(connections).finally(() => connections.close());
    const summary = applied.length > 0 ? `Applied migration ${applied.join(', ')}.` : 'The tables are up to date.';
    terminal.printResult({ applied }, [summary]);
  } finally {
    await dataSource.destroy();
  }
}

export function addMigrateCommand(program: Command, terminal: Terminal): void {
  program
    .command('migrate')
    .description('create or update the webhook tables')
    .addOption(
      new Option('--database-url <url>', 'mysql://, mariadb://, postgres:// or sqlite:path').env('DATABASE_URL'),
    )
    .addOption(new Option('--print [kind]', 'print the SQL, without connecting').choices(DATABASE_TYPES))
    .option('--schema <name>', "the PostgreSQL schema of the app's data source")
    .action((options: MigrateOptions) => runMigrations(options, terminal));
}
