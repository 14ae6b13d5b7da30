// Prints the action that `prisma migrate dev` would take, and then does what `prisma db push --accept-data-loss` does.
// Arguments: the URLs of the database and of an empty shadow database, then the external tables.
import { readFileSync } from 'node:fs';
import { PrismaPg } from '@prisma/adapter-pg';
import { bindMigrationAwareSqlAdapterFactory } from '@prisma/driver-adapter-utils';
import { SchemaEngine } from '@prisma/schema-engine-wasm';
import pg from 'pg';

// The engine reads catalog columns of the type "char", which Prisma's driver adapter does not map. They are text.
const TYPE_ID = { char: 18, text: 25 };
const addFields = Reflect.get(pg.Result.prototype, 'addFields');
pg.Result.prototype.addFields = function (fields) {
  for (const field of fields) if (field.dataTypeID === TYPE_ID.char) field.dataTypeID = TYPE_ID.text;
  addFields.call(this, fields);
};

const [connectionString, shadowUrl, ...externalTables] = process.argv.slice(2);
const content = readFileSync(new URL('schema.prisma', import.meta.url), 'utf8');
const factory = new PrismaPg({ connectionString });
// The adapter's own method ignores the shadow database's name if it has a `connectionString`.
factory.connectToShadowDb = () => new PrismaPg({ connectionString: shadowUrl }).connect();
const adapter = bindMigrationAwareSqlAdapterFactory(factory);
const engine = await SchemaEngine.new({ datamodels: [['schema.prisma', content]] }, () => {}, adapter);
const filters = { externalTables, externalEnums: [] };
const lockfile = { path: 'migration_lock.toml', content: null };
const migrationsList = { baseDir: '.', lockfile, shadowDbInitScript: '', migrationDirectories: [] };
console.log((await engine.devDiagnostic({ migrationsList, filters })).action.tag);
await engine.schemaPush({ force: true, schema: { files: [{ path: 'schema.prisma', content }] }, filters });
process.exit();
