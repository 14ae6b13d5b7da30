/** `prisma generate` never runs the schema engine, but downloads it unless this variable names a file. */
export const PRISMA_GENERATE_ENV = { PRISMA_SCHEMA_ENGINE_BINARY: process.execPath, CHECKPOINT_DISABLE: '1' };
