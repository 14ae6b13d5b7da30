import { DataSource, type DataSourceOptions, type QueryRunner } from 'typeorm';
import { awaitWithTimeout, DeadlineError, SECOND, sleep } from '../common/time.js';
import type { Connections } from './database.js';
import type { Dialect, RunningStatement } from './dialects/dialect.js';
import { sendScriptToMysql, sendScriptToPostgres } from './dialects/drivers.js';
import { buildMysqlSession, mysql } from './dialects/mysql.js';
import { postgres } from './dialects/postgres.js';
import { sql, Sql, type Result, type Send } from './sql.js';

const IDLE_TRANSACTION_MS = 5 * SECOND;
const MIGRATION_LOCK_POLL_MS = 100;
const CANCEL_TIMEOUT_MS = SECOND;
const MIGRATION_LOCK = 7_719_042_118;

interface PooledConnection {
  runner: QueryRunner;
  connection: object;
}

/** The app's options for its primary server, without its entities, subscribers, cache, replicas or query log. */
function buildPoolOptions(app: DataSourceOptions, poolSize: number): DataSourceOptions {
  const primary = 'replication' in app ? app.replication?.master : undefined;
  const extra =
    app.type === 'postgres'
      ? { max: poolSize, keepAlive: true, binary: false }
      : {
          connectionLimit: poolSize,
          multipleStatements: true,
          charset: 'utf8mb4_bin',
          timezone: 'Z',
          dateStrings: false,
          decimalNumbers: false,
          typeCast: true,
          supportBigNumbers: true,
          bigNumberStrings: true,
          rowsAsArray: false,
          nestTables: false,
          queryFormat: undefined,
          namedPlaceholders: false,
          flags: undefined,
          trace: false,
        };
  return {
    ...app,
    ...primary,
    replication: undefined,
    entities: [],
    subscribers: [],
    migrations: [],
    synchronize: false,
    migrationsRun: false,
    dropSchema: false,
    installExtensions: false,
    cache: false,
    logging: false,
    logger: undefined,
    maxQueryExecutionTime: undefined,
    isolationLevel: undefined,
    connectTimeoutMS: 10 * SECOND,
    extra: { ...app.extra, ...extra },
  } as DataSourceOptions;
}

/** The module's own pool on MySQL, MariaDB or PostgreSQL, which handlers cannot exhaust. */
export class ServerConnections implements Connections {
  /** Incremented when a connection is read-only or unresponsive, since those opened before it probably are too. */
  private generation = 0;
  private readonly generations = new WeakMap<object, number>();

  private constructor(
    private readonly pool: DataSource,
    readonly dialect: Dialect,
  ) {}

  static async open(app: DataSourceOptions, poolSize: number): Promise<ServerConnections> {
    const pool = await new DataSource(buildPoolOptions(app, poolSize)).initialize();
    if (app.type === 'postgres') return new ServerConnections(pool, postgres(app.schema));
    // TypeORM's type `mysql` also connects to MariaDB.
    const [{ version }] = await pool
      .query<[{ version: string }]>('SELECT VERSION() AS version')
      .catch(async (error: unknown) => {
        await pool.destroy();
        throw error;
      });
    return new ServerConnections(pool, { ...mysql, isMariadb: version.includes('MariaDB') });
  }

  query(statement: Sql, timeoutMs: number): Promise<Result> {
    return this.withConnection(timeoutMs, false, (send) => send(statement));
  }

  transact([first, ...rest]: readonly Sql[], timeoutMs: number): Promise<Result> {
    const idleTimeout = this.dialect.buildIdleTimeout(IDLE_TRANSACTION_MS);
    return this.withConnection(timeoutMs, true, async (send) => {
      await send(new Sql(`START TRANSACTION; ${idleTimeout?.set ?? ''}`));
      const result = await send(first as Sql);
      if (result.affected > 0) for (const statement of rest) await send(statement);
      await send(new Sql(`COMMIT; ${idleTimeout?.undo ?? ''}`));
      return result;
    });
  }

  sendScript(statements: readonly Sql[], timeoutMs: number): Promise<Result[]> {
    return this.withConnection(timeoutMs, false, async (send, connection) => {
      if (this.dialect.name === 'postgres') return sendScriptToPostgres(connection, statements);
      const idleTimeout = this.dialect.isMariadb ? undefined : this.dialect.buildIdleTimeout(IDLE_TRANSACTION_MS);
      try {
        return await sendScriptToMysql(connection, statements, idleTimeout);
      } catch (error) {
        await send(new Sql(`ROLLBACK; ${idleTimeout?.undo ?? ''}`)).catch(() =>
          this.dialect.destroyConnection(connection),
        );
        throw error;
      }
    });
  }

  /** The lock is polled: a session that blocks on it holds a snapshot, which a concurrent index build waits for. */
  withMigrationLock<T>(timeoutMs: number, work: (send: Send) => Promise<T>): Promise<T> {
    const lockName = sql`CONCAT('webhook_inbox:', LEFT(DATABASE(), 48))`;
    const [begin, tryLock, unlock] =
      this.dialect.name === 'postgres'
        ? [
            sql`START TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 0`,
            sql`SELECT pg_try_advisory_xact_lock(${MIGRATION_LOCK})::integer AS acquired`,
            sql`COMMIT`,
          ]
        : [undefined, sql`SELECT GET_LOCK(${lockName}, 0) AS acquired`, sql`DO RELEASE_LOCK(${lockName})`];
    return this.withConnection(timeoutMs, true, async (send) => {
      for (;;) {
        if (begin) await send(begin);
        const [{ acquired }] = (await send(tryLock)).rows as [{ acquired: unknown }];
        if (Number(acquired) === 1) break;
        // Frees the server connection of a transaction pooler, which the lock holder may need.
        await send(unlock);
        await sleep(MIGRATION_LOCK_POLL_MS);
      }
      const result = await work(send);
      await send(unlock);
      return result;
    });
  }

  async cancelStatement(connection: unknown, statement: RunningStatement): Promise<void> {
    const send: Send = (request) => this.query(request, CANCEL_TIMEOUT_MS);
    // An unreachable server cannot be asked, and the caller closes the connection either way.
    await this.dialect.server?.cancelStatement(connection, statement, send, CANCEL_TIMEOUT_MS).catch(() => undefined);
  }

  close(): Promise<void> {
    return this.pool.destroy();
  }

  /** A connection that timed out, is read-only, or failed while it held a transaction or a lock is never reused. */
  private async withConnection<T>(
    timeoutMs: number,
    holdsState: boolean,
    work: (send: Send, connection: object) => Promise<T>,
  ): Promise<T> {
    let acquired: PooledConnection | undefined;
    let isAbandoned = false;
    const acquireAndRun = async (): Promise<T> => {
      const { runner, connection } = await this.acquireConnection();
      if (isAbandoned) return runner.release() as never;
      acquired = { runner, connection };
      if (!this.generations.has(connection)) {
        this.generations.set(connection, this.generation);
        if (this.dialect.name === 'mysql') {
          await this.dialect.send(connection, buildMysqlSession(IDLE_TRANSACTION_MS)).catch((error: unknown) => {
            this.dialect.destroyConnection(connection);
            throw error;
          });
        }
      }
      return work((statement) => this.dialect.send(connection, statement), connection);
    };
    try {
      return await awaitWithTimeout(acquireAndRun(), timeoutMs, 'the database');
    } catch (error) {
      isAbandoned = true;
      if (acquired) await this.handleFailure(acquired.connection, error, holdsState, timeoutMs);
      throw error;
    } finally {
      await acquired?.runner.release();
    }
  }

  private async acquireConnection(): Promise<PooledConnection> {
    for (;;) {
      const runner = this.pool.createQueryRunner();
      const connection = (await runner.connect()) as object;
      if ((this.generations.get(connection) ?? this.generation) === this.generation) return { runner, connection };
      this.dialect.destroyConnection(connection);
      await runner.release();
    }
  }

  private async handleFailure(
    connection: object,
    error: unknown,
    holdsState: boolean,
    elapsedMs: number,
  ): Promise<void> {
    const isTimeout = error instanceof DeadlineError;
    const isUnusable = isTimeout || this.dialect.isReadOnly(error);
    if (isUnusable && this.generations.get(connection) === this.generation) this.generation++;
    // On MySQL the session's own lock timeouts end the statement.
    if (isTimeout) await this.cancelStatement(connection, { sessionId: undefined, elapsedMs });
    if (isUnusable || holdsState) this.dialect.destroyConnection(connection);
  }
}
