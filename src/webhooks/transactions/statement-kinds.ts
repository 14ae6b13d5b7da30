import type { Dialect } from '../database/dialects/dialect.js';

type DialectName = Dialect['name'];

/** Comments, string literals and quoted identifiers. MySQL executes the content of a comment that starts with `!`. */
const OPAQUE_TOKENS: Record<DialectName, RegExp> = {
  mysql: /\/\*M?!\d*|\/\*[^]*?\*\/|\*\/|(?:--\s|#).*|'[^'\\]*(?:\\[^][^'\\]*)*'|"[^"\\]*(?:\\[^][^"\\]*)*"|`[^`]*`/g,
  postgres:
    /\/\*[^]*?\*\/|--.*|\b[eE]'[^'\\]*(?:(?:\\[^]|'')[^'\\]*)*'|'[^']*'|"[^"]*"|(?<!\w)(\$(?:[a-zA-Z_]\w*)?\$)[^]*?\1/g,
  sqlite: /\/\*[^]*?\*\/|--.*|'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]/g,
};

const TRANSACTION_CONTROL =
  /^(commit|end|abort|begin|(start|prepare)\s+transaction|rollback(?!(\s+(work|transaction))?\s+to\b))\b/i;
const MYSQL_IMPLICIT_COMMIT =
  /^((create|drop)(?!(\s+or\s+replace)?\s+temporary\b|\s+prepare\b)|alter|rename|truncate|grant|revoke|lock|optimize|repair|check|flush|reset|install|uninstall|xa|(analyze|cache|load)\s+(\w+\s+)?(table|index)|set\s+password|set\b[^]*\bautocommit(?=\s*:?=))\b/i;
const MYSQL_PLAIN_STATEMENT = /^(select|insert|update|delete|replace|with|savepoint|release|rollback)\b/i;

const READ_STATEMENT = /^(select|values|table|show|describe|desc|explain|with|set|use|pragma)\b/i;
const ROW_LOCK_CLAUSE = /\bfor\s+(no\s+key\s+)?update\b/gi;
const NESTED_WRITE = /(?<!\.)\b((insert|update|delete)\b(?!\s*\()|(merge|replace)\s+into\b)/i;

/** The statements of `query`, without their comments and quoted text. */
export function splitStatements(dialect: DialectName, query: string): string[] {
  // SQLite's driver accepts one statement, so a semicolon in it belongs to a trigger body.
  const code = query.replaceAll(OPAQUE_TOKENS[dialect], ' ');
  return (dialect === 'sqlite' ? [code] : code.split(';')).map((text) => text.replace(/^[\s(;]+/, '')).filter(Boolean);
}

/** A statement that is not known to be a read counts as a write, which covers CALL, DO, EXECUTE and DDL. */
export function isWriteStatement(statement: string): boolean {
  if (!READ_STATEMENT.test(statement)) return true;
  return /^(with|explain\W+analyze)\b/i.test(statement) && NESTED_WRITE.test(statement.replaceAll(ROW_LOCK_CLAUSE, ''));
}

export function endsTransaction(dialect: DialectName, statement: string): boolean {
  return TRANSACTION_CONTROL.test(statement) || (dialect === 'mysql' && MYSQL_IMPLICIT_COMMIT.test(statement));
}

/** On MySQL a stored procedure or a prepared statement can commit, which the text of the statement does not show. */
export function canHideCommit(dialect: DialectName, statement: string): boolean {
  return dialect === 'mysql' && !MYSQL_PLAIN_STATEMENT.test(statement);
}
