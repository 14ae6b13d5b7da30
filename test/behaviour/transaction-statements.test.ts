import { backend, createHandler, describeOnDatabaseServers, Effect, startApp } from '../support/app.js';

const isMysql = backend === 'mysql' || backend === 'mariadb';

/** Each event's callback writes an effect, then runs the event's SQL and ignores its error. */
async function startWithSwallowingHandler() {
  const handle = ({ id, payload }, ctx) =>
    ctx.transaction(async (manager) => {
      await manager.insert(Effect, { name: id });
      await manager.query(payload.statement).catch(() => {});
    });
  return startApp({
    options: { retry: { attempts: 2, backoff: () => 0 } },
    providers: [createHandler('apply', '*', handle)],
  });
}

test('SQL that would end the transaction fails the attempt and commits nothing', async () => {
  const inbox = await startWithSwallowingHandler();
  const statements = ['ROLLBACK', '/* done */ commit;', 'BEGIN'];
  if (backend === 'postgres') statements.push("SELECT ';'; END", 'ABORT', 'COMMIT AND CHAIN');
  if (isMysql)
    statements.push('CREATE TABLE t (a INT)', 'TRUNCATE effects', 'SET autocommit = 1', '/*!50000 COMMIT */');
  if (backend === 'sqlite') statements.push('INSERT OR ROLLBACK INTO effects (name) VALUES (NULL)');
  for (const statement of statements) await inbox.send({ statement });
  expect(await inbox.waitUntilProcessed()).toMatchObject(statements.map(() => ({ status: 'dead', runs: 2 })));
  expect(await inbox.readEffects()).toEqual([]);
});

test('SQL that only resembles a commit is allowed', async () => {
  const inbox = await startWithSwallowingHandler();
  const statements = ["SELECT '; COMMIT' -- ; ROLLBACK", 'SAVEPOINT mine', 'CREATE TEMPORARY TABLE scratch (a INT)'];
  for (const statement of statements) await inbox.send({ statement });
  expect(await inbox.waitUntilProcessed()).toMatchObject(statements.map(() => ({ status: 'succeeded', runs: 1 })));
  expect(await inbox.readEffects()).toHaveLength(3);
});

if (isMysql) {
  test('a procedure that ends the transaction makes the event dead without a retry', async () => {
    const inbox = await startWithSwallowingHandler();
    for (const [id, body] of [
      ['commits', 'COMMIT'],
      ['rolls_back', 'ROLLBACK'],
      ['harmless', 'DO 1'],
    ]) {
      await inbox.query(`CREATE PROCEDURE ${id}() ${body}`);
      await inbox.send({ id, statement: `CALL ${id}()` });
    }
    expect(await inbox.waitUntilProcessed()).toMatchObject(
      ['dead', 'dead', 'succeeded'].map((status) => ({ status, runs: 1 })),
    );
    expect((await inbox.readEffects()).sort()).toEqual(['commits', 'harmless']);
  });
}

test('any write through the injected data source is rejected, and a read is not', async () => {
  const handle = ({ payload }, ctx) => ctx.transaction((_manager) => inbox.query(payload.statement));
  const inbox = await startApp({
    options: { retry: { attempts: 1 } },
    providers: [createHandler('apply', '*', handle)],
  });
  const writes = [
    'CALL pay()',
    "WITH t AS (SELECT 1) UPDATE effects AS e SET name = 'x'",
    'WITH t AS (SELECT 1) DELETE e FROM effects e',
    'DROP TABLE effects',
  ];
  const read = "WITH t AS (SELECT 'update' AS word) SELECT REPLACE(word, 'a', 'b') FROM t";
  for (const statement of [...writes, read]) await inbox.send({ statement });
  expect((await inbox.waitUntilProcessed()).map((row) => row.last_error)).toEqual([
    ...writes.map(() => expect.stringContaining('outside the transaction')),
    null,
  ]);
});

describeOnDatabaseServers(() => {
  test("the data source's isolationLevel applies to ctx.transaction", async () => {
    const checkResults = [];
    const handle = (_event, ctx) =>
      ctx.transaction(async (manager) => {
        await manager.find(Effect);
        // A serializable read on MySQL takes shared locks.
        const check = isMysql
          ? inbox.query('SELECT id FROM effects FOR UPDATE SKIP LOCKED')
          : manager.query("SELECT 1 WHERE current_setting('transaction_isolation') <> 'serializable'");
        checkResults.push(await check);
      });
    const inbox = await startApp({
      typeorm: { isolationLevel: 'SERIALIZABLE' },
      providers: [createHandler('apply', '*', handle)],
    });
    await inbox.query("INSERT INTO effects (name) VALUES ('row')");
    await inbox.send();
    await inbox.waitUntilProcessed();
    expect(checkResults).toEqual([[]]);
  });
});
