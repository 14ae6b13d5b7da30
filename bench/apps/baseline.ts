// A receiver built on TypeORM and BullMQ: one insert, one job, one read and one update for each event.
import { BullModule, InjectQueue, Processor, WorkerHost } from '@nestjs/bullmq';
import { Body, Controller, HttpCode, Inject, Post, UseGuards, type ModuleMetadata } from '@nestjs/common';
import type { Job, Queue } from 'bullmq';
import { DataSource, EntitySchema, type EntityManager } from 'typeorm';
import { HmacGuard } from './verify-only.js';
import { CONCURRENCY, type AppSettings, type Payload, type Work } from './work.js';

interface Row {
  id: number;
  eventId: string;
  type: string;
  payload: Payload;
  status: string;
  receivedAt: Date;
  processedAt: Date | null;
}

export const BaselineEvent = new EntitySchema<Row>({
  name: 'baseline_events',
  columns: {
    id: { type: Number, primary: true, generated: true },
    eventId: { type: String, unique: true },
    type: { type: String },
    payload: { type: 'json' },
    status: { type: String },
    receivedAt: { type: Date },
    processedAt: { type: Date, nullable: true },
  },
});

const DUPLICATE_CODES = ['ER_DUP_ENTRY', '23505'];

export function createBaselineApp(
  { redisUrl, databaseUrl, handler, isReceiveOnly }: AppSettings,
  work: Work,
): ModuleMetadata {
  const name = `baseline-${databaseUrl.split('/').at(-1)}`;

  @Controller('webhooks')
  class BaselineController {
    constructor(
      @Inject(DataSource) private readonly dataSource: DataSource,
      @InjectQueue(name) private readonly queue: Queue,
    ) {}

    @Post('payments')
    @HttpCode(200)
    @UseGuards(HmacGuard)
    async receive(@Body() payload: Payload): Promise<object> {
      const row = { eventId: payload.id, type: payload.type, payload, status: 'pending', receivedAt: new Date() };
      try {
        const { identifiers } = await this.dataSource.manager.insert(BaselineEvent, row);
        await this.queue.add('event', identifiers[0], { attempts: 5, removeOnComplete: true });
      } catch (error) {
        if (!DUPLICATE_CODES.includes((error as { code: string }).code)) throw error;
      }
      return { received: true };
    }
  }

  @Processor(name, { concurrency: CONCURRENCY })
  class BaselineProcessor extends WorkerHost {
    constructor(@Inject(DataSource) private readonly dataSource: DataSource) {
      super();
    }

    process({ data: { id } }: Job<{ id: number }>): Promise<void> {
      if (handler !== 'transaction') return this.processEvent(this.dataSource.manager, id, false);
      return this.dataSource.transaction((manager) => this.processEvent(manager, id, true));
    }

    private async processEvent(manager: EntityManager, id: number, isLocked: boolean): Promise<void> {
      const lock = isLocked ? ({ mode: 'pessimistic_write' } as const) : undefined;
      const row = await manager.findOneOrFail(BaselineEvent, { where: { id }, lock });
      if (row.status !== 'pending') return;
      await work.handleEvents([row.payload], isLocked ? (statement) => manager.query(statement) : undefined);
      await manager.update(BaselineEvent, id, { status: 'succeeded', processedAt: new Date() });
    }
  }

  return {
    imports: [BullModule.forRoot({ connection: { url: redisUrl } }), BullModule.registerQueue({ name })],
    controllers: [BaselineController],
    providers: isReceiveOnly ? [] : [BaselineProcessor],
  };
}
