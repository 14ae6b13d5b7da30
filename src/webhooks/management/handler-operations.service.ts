import { isDeepStrictEqual } from 'node:util';
import { Inject, Injectable } from '@nestjs/common';
import { z } from 'zod';
import { textSchema } from '../common/schema.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhookInputError } from '../errors/webhook-input.error.js';
import type { PauseScope } from '../interfaces/handler-operations.interface.js';
import { RegistryRepository } from '../repositories/registry.repository.js';
import { RegistryService } from '../routing/registry.service.js';
import { requireSource } from './event-filter.js';
import { HandlerOverviewService } from './handler-overview.service.js';

// A tenant that is undefined by mistake would widen the scope, so it is not optional.
const scopeSchema = z.union([
  z.strictObject({ handler: textSchema }),
  z.strictObject({ source: textSchema, tenant: textSchema.exactOptional() }),
]);

function checkScope(scope: PauseScope): void {
  if (!scopeSchema.safeParse(scope).success)
    throw new WebhookInputError('scope must be { handler }, { source } or { source, tenant }, with non-empty strings.');
}

/** Pauses work and removes worker groups. Each change applies in every process by the time that it resolves. */
@Injectable()
export class HandlerOperationsService {
  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly repository: RegistryRepository,
    private readonly registry: RegistryService,
    private readonly overview: HandlerOverviewService,
  ) {}

  async pause(scope: PauseScope): Promise<void> {
    checkScope(scope);
    if ('handler' in scope) await this.overview.findHandlers(scope.handler);
    else requireSource(this.settings, scope.source);
    await this.repository.savePause(scope);
    await this.waitUntilApplied();
  }

  async resume(scope: PauseScope): Promise<void> {
    checkScope(scope);
    const scopes = [scope];
    const { pauses } = await this.registry.refresh();
    // A pause can outlive its handler or source, and a renamed handler stays paused under its former name.
    if (!pauses.some((paused) => isDeepStrictEqual(paused, { ...scope }))) {
      if ('source' in scope) return void requireSource(this.settings, scope.source);
      scopes.push(
        ...(await this.overview.findHandlers(scope.handler)).flatMap(({ names }) =>
          names.map((handler) => ({ handler })),
        ),
      );
    }
    await this.repository.deletePauses(scopes);
    await this.waitUntilApplied();
  }

  async removeGroup(name: string): Promise<void> {
    const { versions } = await this.registry.refresh();
    const groupVersions = versions.filter(({ group }) => group === name);
    if (groupVersions.length === 0) {
      const groupNames = [...new Set(versions.map(({ group }) => group))].join(', ') || 'none';
      throw new WebhookInputError(`No worker group is named ${JSON.stringify(name)}. The groups are: ${groupNames}.`);
    }
    const liveWorker = groupVersions
      .flatMap(({ workers }) => workers)
      .find(({ expiresAt }) => expiresAt > this.registry.nowMs);
    if (liveWorker)
      throw new WebhookInputError(
        `The group "${name}" has the live worker ${liveWorker.processName}. Stop its workers first.`,
      );
    await this.repository.deleteVersions(groupVersions.map(({ id }) => id));
    await this.waitUntilApplied();
  }

  private waitUntilApplied(): Promise<void> {
    return this.registry.waitUntilApplied(Number(this.settings.runsHandlers));
  }
}
