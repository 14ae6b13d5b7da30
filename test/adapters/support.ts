import * as adapters from '../../src/webhooks/adapters/index.js';
import { createHandler, createTestDatabase, registerCleanup, startApp } from '../support/app.js';
import { queryOnce } from '../support/databases.js';
import { connectOrm } from './clients.js';

export const INCREMENT = "UPDATE webhook_conformance SET amount = amount + 1 WHERE name = 'wallet'";

/** A new database with the counter that `INCREMENT` changes. */
export async function createCounterDatabase() {
  const database = await createTestDatabase();
  await queryOnce(database, 'CREATE TABLE webhook_conformance (name VARCHAR(64) PRIMARY KEY, amount INTEGER NOT NULL)');
  await queryOnce(database, "INSERT INTO webhook_conformance VALUES ('wallet', 0)");
  return database;
}

export const readCounter = async (database) =>
  (await queryOnce(database, 'SELECT amount FROM webhook_conformance'))[0].amount;

export async function openOrm(name, url, poolSize?) {
  const orm = await connectOrm(name, adapters, url, poolSize);
  registerCleanup(orm.close);
  return orm;
}

/** With `attempts: 1`, an event becomes dead if a failure counts as an attempt. */
export const startWithAdapter = (database, transaction, handle, options = {}) =>
  startApp({
    database,
    options: { transaction, redis: undefined, retry: { attempts: 1 }, ...options },
    providers: [createHandler('apply', '*', handle)],
  });
