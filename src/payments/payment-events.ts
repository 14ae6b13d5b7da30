import { z } from 'zod';

const reference = z.string().min(1).max(255);
const amount = z.int().positive();
const currency = z.string().toUpperCase().optional();
const orderId = z.string().regex(/^[\w-]{1,64}$/);

export const paymentSucceeded = z.object({
  data: z.object({ orderId, amount, currency, paymentId: reference.optional() }),
});

export const paymentFailed = z.object({ data: z.object({ orderId }) });

export const paymentRefunded = z.object({
  data: z.object({ orderId, amount, currency, refundId: reference.optional() }),
});

export type PaymentSucceeded = z.infer<typeof paymentSucceeded>;
export type PaymentFailed = z.infer<typeof paymentFailed>;
export type PaymentRefunded = z.infer<typeof paymentRefunded>;
