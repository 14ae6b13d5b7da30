// An app with the presets that parse before they verify, for a test that runs it with a small heap.
import { NestFactory } from '@nestjs/core';
import { TypeOrmModule } from '@nestjs/typeorm';
import { WebhooksModule } from '../../src/webhooks/index.js';
import { adyen, hmac, mailgun, momo, payos, zalopay } from '../../src/webhooks/providers/index.js';

const secret = process.env.WEBHOOK_SECRET;
const sources = {
  payments: hmac({ secret }),
  adyen: adyen({ secret: 'ab'.repeat(32) }),
  mailgun: mailgun({ secret }),
  momo: momo({ secret, accessKey: 'access-key' }),
  payos: payos({ secret }),
  zalopay: zalopay({ secret }),
};
const imports = [
  TypeOrmModule.forRoot({ type: 'better-sqlite3', database: ':memory:' }),
  WebhooksModule.forRoot({ sources }),
];
const app = await NestFactory.create({ module: class UnverifiedApp {}, imports });
await app.listen(0, '127.0.0.1');
console.log(`Listening at ${await app.getUrl()}`);
