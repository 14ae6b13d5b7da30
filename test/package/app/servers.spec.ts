// Runs inside an app that has installed the package, on each of the DATABASES.
import { Injectable } from '@nestjs/common';
import { FastifyAdapter, type NestFastifyApplication } from '@nestjs/platform-fastify';
import { Test } from '@nestjs/testing';
import { TypeOrmModule } from '@nestjs/typeorm';
import { Redis } from 'ioredis';
import { OnWebhook, WebhooksModule, type Webhook, type WebhookContext } from 'nestjs-webhook-inbox';
import { hmac } from 'nestjs-webhook-inbox/providers';
import { webhookTester } from 'nestjs-webhook-inbox/testing';
import { Column, DataSource, Entity, PrimaryColumn, type EntityManager } from 'typeorm';

type Payment = { data: { walletId: string; amount: number } };

@Entity()
class Wallet {
  @PrimaryColumn('varchar') id!: string;
  @Column('int') balance!: number;
}

@Injectable()
class PaymentSucceededProcessor {
  @OnWebhook('payment.succeeded')
  async credit(event: Webhook<Payment>, ctx: WebhookContext): Promise<void> {
    await ctx.transaction(async (manager) => {
      await manager.increment(Wallet, { id: event.payload.data.walletId }, 'balance', event.payload.data.amount);
    });
    if (ctx.attempt === 1) throw new Error('A failure after the commit must not repeat it.');
  }
}

/** Events run even if BullMQ is broken, so only its job counter shows that it is used. */
async function expectJobs(manager: EntityManager, sendOne: () => Promise<unknown>) {
  const [{ content }] = await manager.query("SELECT content FROM webhook_state WHERE name = 'inbox'");
  const counterKey = `bull:webhook-inbox-${JSON.parse(content)}:id`;
  const redis = new Redis(process.env.TEST_REDIS_URL ?? '');
  try {
    for (let attempt = 0; attempt < 100 && !(await redis.exists(counterKey)); attempt++) {
      await sendOne();
      await new Promise((resolve) => setTimeout(resolve, 100));
    }
    expect(await redis.exists(counterKey)).toBe(1);
  } finally {
    redis.disconnect();
  }
}

const databases = JSON.parse(process.env.DATABASES ?? '') as { type: 'mysql'; url: string }[];

test.each(databases)('a payment is credited once on $type, with Fastify', async (database) => {
  const module = await Test.createTestingModule({
    imports: [
      TypeOrmModule.forRoot({ ...database, entities: [Wallet], synchronize: true }),
      WebhooksModule.forRoot({
        redis: database.url && process.env.TEST_REDIS_URL,
        admin: { token: 'an-admin-token-for-tests' },
        sources: { payments: hmac({ secret: process.env.WEBHOOK_SECRET }) },
      }),
    ],
    providers: [PaymentSucceededProcessor],
  }).compile();
  const app = module.createNestApplication<NestFastifyApplication>(new FastifyAdapter());
  try {
    const { manager } = app.get(DataSource);
    await manager.insert(Wallet, { id: 'w', balance: 0 });
    const webhooks = webhookTester(app, { timeoutMs: 50_000 });
    const sent = await webhooks.send('payments', { type: 'payment.succeeded', data: { walletId: 'w', amount: 500 } });
    expect([sent.status, (await sent.again()).status]).toEqual([200, 200]);
    expect(await webhooks.drain()).toMatchObject([{ status: 'succeeded', handlers: [{ attempts: 2 }] }]);
    expect(await manager.find(Wallet)).toMatchObject([{ balance: 500 }]);
    expect((await app.inject('/webhook-admin')).body).toMatch('<script');
    if (database.url) await expectJobs(manager, () => webhooks.send('payments', { type: 'ping' }));
  } finally {
    await app.close();
  }
});
