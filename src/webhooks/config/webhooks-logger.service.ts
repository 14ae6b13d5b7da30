import { Injectable, Logger } from '@nestjs/common';
import { getErrorMessage, sanitizeForLog } from '../common/text.js';

const TOPIC_INTERVAL_MS = 10_000;

/** Nest's logger, with senders' text sanitized and repeats of one topic suppressed. */
@Injectable()
export class WebhooksLogger {
  private readonly logger = new Logger('WebhookInbox');
  private readonly topics = new Map<string, { loggedAt: number; suppressedCount: number }>();

  info(message: string): void {
    this.logger.log(sanitizeForLog(message, 2000));
  }

  /** `topic` must come from a bounded set, never from a sender. */
  warn(topic: string, message: string): void {
    this.logRateLimited('warn', topic, message);
  }

  error(topic: string, message: string): void {
    this.logRateLimited('error', topic, message);
  }

  logFailure(action: string, error: unknown): void {
    this.error(action, `Could not ${action}: ${getErrorMessage(error)}`);
  }

  private logRateLimited(level: 'warn' | 'error', topic: string, message: string): void {
    const now = performance.now();
    const last = this.topics.get(topic);
    if (last && now - last.loggedAt < TOPIC_INTERVAL_MS) {
      last.suppressedCount++;
      return;
    }
    this.topics.set(topic, { loggedAt: now, suppressedCount: 0 });
    this.logger[level](
      sanitizeForLog(message, 2000) +
        (last?.suppressedCount ? ` (${last.suppressedCount} more like it were not logged)` : ''),
    );
  }
}
