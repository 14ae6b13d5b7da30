import { tryRead } from '../common/text.js';

type Fields = Record<string, unknown> | null | undefined;

const MAX_DEPTH = 6;

/** Returns the driver's `code` and `errno`, which each ORM keeps in another part of its own error. */
export function getDriverError(error: unknown): { code: unknown; errno: unknown } | undefined {
  return tryRead(() => {
    let current = error as Fields;
    for (let depth = 0; current && depth < MAX_DEPTH; depth++) {
      // Prisma 7 has `originalCode` and Prisma 8 `sqlState`. Sequelize has `original`.
      const { originalCode, errno, code, severity, sqlState } = current;
      if (originalCode) return { code: originalCode, errno: Number(originalCode) };
      if (sqlState || severity) return { code: sqlState ?? code, errno };
      current = ((current.meta as Fields)?.driverAdapterError ?? current.original ?? current.cause) as Fields;
    }
    return undefined;
  });
}
