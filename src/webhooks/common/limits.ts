// Separate from the services, so that the CLI can import these without loading TypeORM.
export const MAX_PAGE_SIZE = 500;

/** The group of the workers that have no `worker.group`. */
export const DEFAULT_GROUP = 'default';

export const ADMIN_PATH = 'webhook-admin';
