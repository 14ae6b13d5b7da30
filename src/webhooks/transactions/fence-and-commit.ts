import { getErrorField } from '../database/dialects/dialect.js';
import { sql, Sql, type Fence, type Send } from '../database/sql.js';

/** Sends the fence and COMMIT in one round trip. A fence that misses its rows raises an error, which skips COMMIT. */
export interface CommitScript {
  build(fence: Fence): string;
  isLeaseLost(error: unknown): boolean;
  /** Appended to open the next transaction. */
  chainedBegin?: string;
  /** Makes later scripts cheaper, and leaves state in the session until `reset` runs. Call it while `reset` is unset. */
  prepare?(send: Send, fence: Fence): Promise<void>;
  readonly reset?: string;
}

const LEASE_LOST = 'webhook lease lost';

const hasLeaseLostMessage = (error: unknown): boolean => String(getErrorField(error, 'message')).includes(LEASE_LOST);

const PREPARED_FENCE = 'webhook_inbox_fence';

const buildCheckedFence = ({ statement, rowCount }: Fence): string => `WITH fenced AS (${statement.text} RETURNING 1)
  SELECT FROM fenced HAVING (CASE WHEN count(*) = ${rowCount} THEN 'false' ELSE '${LEASE_LOST}' END)::boolean`;

/** One for each connection, from when it leaves the app's pool until it returns. */
export class PostgresScript implements CommitScript {
  reset?: string;

  constructor(readonly chainedBegin: string | undefined) {}

  /** Parsing and planning the fence cost the server more than executing it. */
  async prepare(send: Send, { template, rowCount }: Fence): Promise<void> {
    if (!template) return;
    await send(
      new Sql(`PREPARE ${PREPARED_FENCE} AS ${buildCheckedFence({ statement: template.statement, rowCount })}`),
    );
    this.reset = `DEALLOCATE ${PREPARED_FENCE}`;
  }

  build(fence: Fence): string {
    const values = this.reset && fence.template?.values;
    return `${values ? `EXECUTE ${PREPARED_FENCE} (${values.join()})` : buildCheckedFence(fence)}; COMMIT`;
  }

  isLeaseLost(error: unknown): boolean {
    return getErrorField(error, 'code') === '22P02' && hasLeaseLostMessage(error);
  }
}

/** The callback has run DEALLOCATE, or a proxy has changed the server session. */
export function isPreparedFenceError(error: unknown): boolean {
  return ['26000', '42P05'].includes(getErrorField(error, 'code') as string);
}

/** A compound statement, which needs no `multipleStatements`. */
const MARIADB_SCRIPT: CommitScript = {
  build: ({ statement, rowCount }) => `BEGIN NOT ATOMIC ${statement.text};
    IF ROW_COUNT() <> ${rowCount} THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = '${LEASE_LOST}'; END IF; COMMIT; END`,
  isLeaseLost: (error) => getErrorField(error, 'errno') === 1644 && hasLeaseLostMessage(error),
};

/** MySQL has no conditional SIGNAL outside a procedure, but an invalid value for a variable is an error too. */
const MULTI_STATEMENT_SCRIPT: CommitScript = {
  build: ({ statement, rowCount }) =>
    `${statement.text}; SET SESSION autocommit = IF(ROW_COUNT() = ${rowCount}, 'OFF', '${LEASE_LOST}'); COMMIT`,
  isLeaseLost: (error) => getErrorField(error, 'errno') === 1231 && hasLeaseLostMessage(error),
};

export async function hasCompoundStatements(send: Send): Promise<boolean> {
  const isMariadb = sql`VERSION() LIKE '%MariaDB%' AND @@SESSION.sql_mode NOT LIKE '%ORACLE%'`;
  return (await send(sql`SELECT 1 FROM DUAL WHERE ${isMariadb}`)).rows.length === 1;
}

const mysqlScripts = new WeakMap<object, CommitScript | undefined>();

/** Returns the script that `connection` accepts, if any. The server is asked once per connection. */
export async function detectMysqlScript(connection: object, send: Send): Promise<CommitScript | undefined> {
  if ((connection as { config: { multipleStatements?: boolean } }).config.multipleStatements)
    return MULTI_STATEMENT_SCRIPT;
  if (!mysqlScripts.has(connection)) {
    mysqlScripts.set(connection, (await hasCompoundStatements(send)) ? MARIADB_SCRIPT : undefined);
  }
  return mysqlScripts.get(connection);
}
