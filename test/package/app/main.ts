import { NestFactory } from '@nestjs/core';
import { PaymentsModule } from './payments.module.js';

async function bootstrap() {
  const app = await NestFactory.create(PaymentsModule);
  await app.listen(Number(process.env.PORT), '127.0.0.1');
}
void bootstrap();
