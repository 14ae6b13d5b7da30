import { Injectable } from '@nestjs/common';
import { MINUTE, SECOND } from '../common/time.js';
import { toSelection } from '../management/event-filter.js';
import { EventQueryService } from '../management/event-query.service.js';
import { toSummary } from '../management/event-views.js';
import { ACTIVITY_METRICS, ActivityRepository } from '../repositories/activity.repository.js';
import { ActivityService } from '../telemetry/activity.service.js';
import type { Activity, ActivityMetric, ActivityRange } from './api-types.js';

export const STATS_COUNT_LIMIT = 10_000;
const TENANT_BUDGET_MS = 2 * SECOND;

export const RANGES: Record<ActivityRange, { lengthMinutes: number; stepMinutes: number }> = {
  '1h': { lengthMinutes: 60, stepMinutes: 1 },
  '6h': { lengthMinutes: 6 * 60, stepMinutes: 5 },
  '24h': { lengthMinutes: 24 * 60, stepMinutes: 60 },
  '7d': { lengthMinutes: 7 * 24 * 60, stepMinutes: 3 * 60 },
};

type Amounts = Record<ActivityMetric, number>;
type AddAmount = (minute: number, metric: ActivityMetric, amount: number) => void;

const createAmounts = (): Amounts => Object.fromEntries(ACTIVITY_METRICS.map((metric) => [metric, 0])) as Amounts;

function mergeAmount(amounts: Amounts, metric: ActivityMetric, amount: number): void {
  amounts[metric] = metric === 'waiting' ? Math.max(amounts[metric], amount) : amounts[metric] + amount;
}

/** Builds the dashboard's chart together with the counts beside it, so that they agree. */
@Injectable()
export class ActivityChartService {
  constructor(
    private readonly activity: ActivityService,
    private readonly activityRepository: ActivityRepository,
    private readonly queries: EventQueryService,
  ) {}

  async buildChart(range: ActivityRange, tenant: string | undefined): Promise<Activity> {
    const { lengthMinutes, stepMinutes } = RANGES[range];
    const asOf = new Date();
    const firstMinute = (Math.floor(asOf.getTime() / MINUTE / stepMinutes) + 1) * stepMinutes - lengthMinutes;
    const points = Array.from({ length: lengthMinutes / stepMinutes }, (_, index) => ({
      at: new Date((firstMinute + index * stepMinutes) * MINUTE).toISOString(),
      ...createAmounts(),
    }));
    const addAmount: AddAmount = (minute, metric, amount) => {
      const point = points[Math.floor((minute - firstMinute) / stepMinutes)];
      if (point) mergeAmount(point, metric, amount);
    };

    let partial: true | undefined;
    if (tenant === undefined) {
      await this.activity.flush();
      const rows = await this.activityRepository.readActivity(stepMinutes < 60 ? 1 : 60, firstMinute);
      for (const { minute, metric, amount } of rows) addAmount(minute, metric, amount);
    } else if (!(await this.countTenantEvents(tenant, firstMinute, addAmount))) partial = true;

    const stats = await this.queries.readStats({ countUpTo: STATS_COUNT_LIMIT, tenant });
    const currentPoint = points.at(-1) as Amounts;
    const waitingCount = stats.counts.pending + stats.counts.processing;
    // A capped count is only a lower bound of the backlog.
    if (stats.capped.includes('pending')) mergeAmount(currentPoint, 'waiting', waitingCount);
    else currentPoint.waiting = waitingCount;
    const totals = createAmounts();
    for (const point of points) for (const metric of ACTIVITY_METRICS) mergeAmount(totals, metric, point[metric]);
    return { stepMs: stepMinutes * MINUTE, points, totals, stats, asOf: asOf.toISOString(), partial };
  }

  /** The activity table has no tenant, so this reads the events. Returns false if it timed out. */
  private async countTenantEvents(tenant: string, firstMinute: number, addAmount: AddAmount): Promise<boolean> {
    const selection = toSelection({ tenant, from: new Date(firstMinute * MINUTE) });
    const { next } = await this.queries.sumOverEvents(selection, { budgetMs: TENANT_BUDGET_MS }, (rows) => {
      for (const { receivedAt, processedAt, status } of rows.map(toSummary)) {
        addAmount(receivedAt.getTime() / MINUTE, 'received', 1);
        if (processedAt && (status === 'succeeded' || status === 'dead'))
          addAmount(processedAt.getTime() / MINUTE, status, 1);
      }
      return rows.length;
    });
    return next === undefined;
  }
}
