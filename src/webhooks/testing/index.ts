export type { EventOutcome, HandlerOutcome } from './outcome.js';
export { webhookTester } from './tester.js';
export type { DrainOptions, SendOptions, Sent, TesterOptions, WebhookTester } from './tester.js';
export type { ConformanceSubject } from './conformance-app.js';
export { createConformanceSuite, type ConformanceSuite } from './conformance-suite.js';
