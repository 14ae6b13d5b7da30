import { createHmac, randomBytes } from 'node:crypto';
import { SECRET } from './apps/work.js';

export interface SignedRequest {
  path: string;
  body: Buffer;
  headers: string[];
}

export interface EventShape {
  /** Default: 1,400. */
  bytes?: number;
  /** Default: 1,000. */
  keyCount?: number;
  /** Events in each request, for the source that accepts arrays. */
  eventsPerRequest?: number;
  /** Default: `payment.succeeded`. */
  type?: string;
}

const createLine = (index: number): object => ({
  id: `li_${100_000 + index}`,
  description: 'Team plan, billed monthly',
  amount: 1900,
  currency: 'usd',
  period: { start: 1_798_761_600, end: 1_801_440_000 },
  taxable: true,
});
const LINE_BYTES = JSON.stringify(createLine(0)).length + 1;

export function signRequest(path: string, text: string, secret = SECRET): SignedRequest {
  const body = Buffer.from(text);
  const signature = createHmac('sha256', secret).update(body).digest('hex');
  return {
    path,
    body,
    headers: ['content-type', 'application/json', 'user-agent', 'bench/1', 'x-signature', signature],
  };
}

/** Invoices with as many lines as fit the size, and ids as scattered as providers' are. */
export function createRequests(firstSerial: number, count: number, shape: EventShape): SignedRequest[] {
  const { bytes = 1400, keyCount = 1000, eventsPerRequest, type = 'payment.succeeded' } = shape;
  const lines = JSON.stringify(
    Array.from({ length: Math.floor((bytes - 150) / LINE_BYTES) }, (_, index) => createLine(index)),
  );
  const created = Math.floor(Date.now() / 1000);
  const createEvent = (serial: number): string =>
    `{"id":"evt_${randomBytes(12).toString('hex')}","type":"${type}","serial":${serial},"key":"order_${serial % keyCount}","created":${created},"lines":${lines},"note":"`.padEnd(
      bytes - 2,
      'x',
    ) + '"}';
  if (!eventsPerRequest)
    return Array.from({ length: count }, (_, index) =>
      signRequest('/webhooks/payments', createEvent(firstSerial + index)),
    );
  return Array.from({ length: count / eventsPerRequest }, (_, request) => {
    const events = Array.from({ length: eventsPerRequest }, (_event, index) =>
      createEvent(firstSerial + request * eventsPerRequest + index),
    );
    return signRequest('/webhooks/batches', `[${events.join()}]`);
  });
}
