import { NestFactory } from '@nestjs/core';
import { AppModule } from './app.module.js';
import { readConfig } from './config.js';
import { printWelcome } from './welcome.js';

const config = readConfig(process.env);
const app = await NestFactory.create(AppModule.with(config));
app.enableShutdownHooks();
await app.listen(config.port, config.host);
await printWelcome(app, config);
