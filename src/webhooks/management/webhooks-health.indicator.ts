import { Injectable } from '@nestjs/common';
import { createKeysSchema, parseValue } from '../common/schema.js';
import { SECOND, awaitWithTimeout } from '../common/time.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import { DatabaseService } from '../database/database.service.js';
import type { Backlog } from '../interfaces/management.interface.js';
import { BacklogRepository } from '../repositories/backlog.repository.js';
import { EventRepository } from '../repositories/event.repository.js';
import { StateRepository } from '../repositories/state.repository.js';
import { PARKED_EXPLANATION } from '../routing/transition.service.js';

const RESPONSE_TIMEOUT_MS = 2 * SECOND;
/** Probes are frequent, so counts are capped at this value, or just above a higher limit. */
const DEFAULT_MAX_COUNT = 10_000;
const LIMIT_NAMES = ['waiting', 'dead', 'oldestWaitingMs', 'oldestDueMs'] as const;
const limitsSchema = createKeysSchema(LIMIT_NAMES);

/** Above any of these the indicator is down. None is set by default: an instance with a backlog can still receive. */
export interface HealthLimits {
  waiting?: number;
  dead?: number;
  oldestWaitingMs?: number;
  oldestDueMs?: number;
}

export interface WebhooksHealth extends Partial<Backlog> {
  status: 'up' | 'down';
  message?: string;
}

/** Returns a result in the format of Terminus, which it does not require. */
@Injectable()
export class WebhooksHealthIndicator {
  constructor(
    private readonly database: DatabaseService,
    private readonly events: EventRepository,
    private readonly jobs: BacklogRepository,
    private readonly state: StateRepository,
    private readonly log: WebhooksLogger,
  ) {}

  /**
   * Down when the database is unresponsive or read-only. Redis is not checked, since events are stored and run without
   * it.
   */
  async check<Key extends string>(key: Key, limits: HealthLimits = {}): Promise<Record<Key, WebhooksHealth>> {
    parseValue(limitsSchema, limits, 'WebhooksHealthIndicator');
    const maxCount = Math.ceil(Math.max(DEFAULT_MAX_COUNT, (limits.waiting ?? 0) + 1, (limits.dead ?? 0) + 1));
    let health: WebhooksHealth;
    try {
      const probes = Promise.all([
        this.events.readBacklog(Number.isFinite(maxCount) ? maxCount : undefined),
        this.jobs.hasParkedJobs(),
        this.state.checkWritable(),
      ]);
      const [backlog, hasParkedJobs] = await awaitWithTimeout(probes, RESPONSE_TIMEOUT_MS, 'the database');
      const exceededName = LIMIT_NAMES.find((name) => backlog[name] > (limits[name] ?? Infinity));
      health = exceededName
        ? { status: 'down', message: `${exceededName} is above ${limits[exceededName]}`, ...backlog }
        : { status: 'up', ...(hasParkedJobs && { message: `Jobs are parked, ${PARKED_EXPLANATION}` }), ...backlog };
    } catch (error) {
      // A health route is often public, and the error can name hosts and users.
      this.log.logFailure('check health', error);
      const isReadOnly = this.database.management?.dialect.isReadOnly(error);
      health = {
        status: 'down',
        message: isReadOnly ? 'The database is read-only.' : 'The database does not respond.',
      };
    }
    return { [key]: health } as Record<Key, WebhooksHealth>;
  }
}
