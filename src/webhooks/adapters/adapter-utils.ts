import { ManualCommitError } from '../errors/transaction.errors.js';
import type {
  AdapterOptions,
  StatementObserver,
  TransactionProgress,
} from '../interfaces/transaction-adapter.interface.js';

export interface OrmAdapterOptions extends AdapterOptions {
  /** Passed to the ORM for each transaction, such as its isolation level. */
  transactionOptions?: object;
}

type Method = (...args: unknown[]) => unknown;

/** Throws unless `client` has `method`, as when a provider is injected in place of the ORM's client. */
export function checkClient(adapterName: string, client: unknown, method: string, expected: string): void {
  if (typeof (client as Record<string, unknown> | undefined)?.[method] !== 'function') {
    throw new TypeError(`${adapterName} expects ${expected}, but its argument has no ${method}() method.`);
  }
}

/** Makes `commit()` and `rollback()` throw until the ORM itself calls them. */
export function rejectManualCommit(transaction: object, progress: TransactionProgress): void {
  const methods = transaction as Record<'commit' | 'rollback', Method>;
  for (const name of ['commit', 'rollback'] as const) {
    const original = methods[name];
    methods[name] = (...args) => {
      if (progress.phase !== 'end') throw new ManualCommitError();
      return original.apply(transaction, args);
    };
  }
}

const CONNECTION_CONTROL = new Set<unknown>([
  'beginTransaction',
  'commit',
  'rollback',
  'release',
  'end',
  'destroy',
  'changeUser',
  'reset',
]);

function getStatementText(query: unknown): string {
  const { text, sql } = query as { text?: string; sql?: string };
  return typeof query === 'string' ? query : (text ?? sql ?? '');
}

/** Returns a view of a driver's `connection` for one transaction, since the pool hands the connection to others later. */
export function observeConnection<Connection extends object>(
  connection: Connection,
  observer: StatementObserver,
): Connection {
  const sendObserved = async (text: string, send: () => unknown): Promise<unknown> => {
    const wait = observer.beforeStatement(text);
    if (wait) await wait;
    let error: unknown;
    try {
      return await send();
    } catch (thrown) {
      throw (error = thrown);
    } finally {
      await observer.afterStatement(error);
    }
  };
  const observeMethod =
    (target: object, method: Method, preparedText?: string): Method =>
    (...args) => {
      const text = preparedText ?? getStatementText(args[0]);
      const send = (): unknown => method.apply(target, args);
      // pg returns no promise for a cursor or with a callback, so only the statement's text can be checked.
      if (typeof args.at(-1) !== 'function' && !(args[0] as { submit?: unknown })?.submit)
        return sendObserved(text, send);
      void observer.beforeStatement(text);
      void observer.afterStatement(undefined);
      return send();
    };
  return new Proxy(connection, {
    get(target, property) {
      const value: unknown = Reflect.get(target, property);
      if (typeof value !== 'function') return value;
      if (property === 'query' || property === 'execute') return observeMethod(target, value as Method);
      if (property === 'prepare') {
        return async (query: unknown) => {
          const statement = (await (value as Method).call(target, query)) as { execute: Method };
          return Object.assign(statement, {
            execute: observeMethod(statement, statement.execute, getStatementText(query)),
          });
        };
      }
      if (!CONNECTION_CONTROL.has(property)) return value;
      return () => {
        throw new ManualCommitError();
      };
    },
  });
}
