import type { Connections } from '../database/database.js';
import { Sql, type Result } from '../database/sql.js';
import type { TransactionScope, TransactionSession } from './transaction-scope.js';

/** A session whose driver connection the module can reach. */
export class DriverSession implements TransactionSession {
  /** The server's id for the session, which differs from the driver's behind a pooler. */
  private sessionId?: number;

  constructor(
    private readonly connections: Connections,
    readonly connection: unknown,
  ) {}

  get isPooled(): boolean {
    return this.connections.dialect.server?.isPooled(this.connection, this.sessionId) ?? false;
  }

  /** Sends the statements that precede the callback. They take no lock, so a short timeout is safe. */
  async prepare(scope: TransactionScope, statements: (string | undefined)[]): Promise<void> {
    const timer = scope.startTimeout(1 / 24, 'starting the transaction');
    try {
      let rows: unknown[] = [];
      for (const text of statements) if (text) ({ rows } = await scope.send(new Sql(text)));
      const { server } = this.connections.dialect;
      if (server) this.sessionId = await scope.race(server.getSessionId(this.connection, rows));
    } finally {
      clearTimeout(timer);
    }
  }

  send(statement: Sql): Promise<Result> {
    return this.connections.dialect.send(this.connection, statement);
  }

  findBusySession(): Sql | undefined {
    return this.sessionId === undefined ? undefined : this.connections.dialect.server?.findBusySession(this.sessionId);
  }

  /** A server does not notice a closed connection while it waits for a lock, so the statement is cancelled first. */
  async terminate(pendingMs: number | undefined): Promise<void> {
    const { connections, connection, sessionId } = this;
    if (pendingMs !== undefined) await connections.cancelStatement(connection, { sessionId, elapsedMs: pendingMs });
    connections.dialect.destroyConnection(connection);
  }
}
