/** The oldest TypeORM, BullMQ and ioredis that the peer ranges allow, and the module resolution of older apps. */
export const commonJsApp = {
  manifest: {
    scripts: { start: 'tsc && node dist/main.js', test: 'jest -i' },
    jest: { rootDir: 'src', testRegex: '\\.spec\\.ts$', transform: { '\\.ts$': 'ts-jest' } },
  },
  compilerOptions: {
    target: 'ES2023',
    module: 'commonjs',
    strict: true,
    experimentalDecorators: true,
    emitDecoratorMetadata: true,
    esModuleInterop: true,
    isolatedModules: true,
    skipLibCheck: true,
    rootDir: 'src',
    outDir: 'dist',
  },
  packages: [
    ...['common', 'core', 'platform-express', 'testing', 'typeorm'].map((name) => `@nestjs/${name}@11`),
    '@nestjs/config@4',
    'reflect-metadata',
    'rxjs',
    'typeorm@0.3.27',
    '@types/node@26',
    'typescript@5',
    'jest@30',
    'ts-jest@29',
    '@types/jest@30',
  ],
  serverPackages: [
    '@nestjs/platform-fastify@11',
    'mysql2',
    'pg',
    '@nestjs/bullmq@11.0.2',
    'bullmq@5.58.0',
    'ioredis@5.4.1',
  ],
};

/** `nest new` generates it and the README's commands install its packages, so it has the latest release of each. */
export const esmApp = {
  serverPackages: ['@nestjs/platform-fastify', 'mysql2', 'pg', '@nestjs/bullmq', 'bullmq', 'ioredis'],
};

/** An app without TypeORM entities. Each of `preambles` declares the names that the README's lines for that ORM use. */
export const ormApp = {
  packages: [
    ...['common', 'core', 'platform-express'].map((name) => `@nestjs/${name}`),
    ...['prisma', '@prisma/client', '@prisma/adapter-pg'].map((name) => `${name}@7`),
    'reflect-metadata',
    'rxjs',
    'typeorm',
    'pg',
    'drizzle-orm',
    '@types/node',
    '@types/pg',
  ],
  compilerOptions: { ...commonJsApp.compilerOptions, module: 'nodenext', rootDir: '.', types: ['node'] },
  preambles: {
    Prisma: `import { PrismaPg } from '@prisma/adapter-pg';
      import { fromPrisma } from 'nestjs-webhook-inbox/adapters';
      import { PrismaClient, type Prisma } from './generated/client.js';
      const prisma = new PrismaClient({ adapter: new PrismaPg({ connectionString: url }) });`,
    Drizzle: `import { sql } from 'drizzle-orm';
      import { drizzle } from 'drizzle-orm/node-postgres';
      import { integer, pgTable, serial } from 'drizzle-orm/pg-core';
      import { fromDrizzle } from 'nestjs-webhook-inbox/adapters';
      const credits = pgTable('credits', { id: serial().primaryKey(), amount: integer().notNull() });
      const db = drizzle(url);`,
  },
};
