import { BadRequestException, Body, Controller, Get, Param, Post, Query, type PipeTransform } from '@nestjs/common';
import { z } from 'zod';
import type { LedgerEntry } from './ledger-entry.entity.js';
import type { Order } from './order.entity.js';
import { PaymentsService } from './payments.service.js';
import type { Wallet } from './wallet.entity.js';

function createValidationPipe(schema: z.ZodType): PipeTransform {
  return {
    transform(value: unknown) {
      const result = schema.safeParse(value);
      if (!result.success) throw new BadRequestException(z.prettifyError(result.error));
      return result.data;
    },
  };
}

const idSchema = z.string().regex(/^[\w-]{1,64}$/);
const newWalletSchema = z
  .object({
    currency: z
      .string()
      .regex(/^[A-Z]{3}$/)
      .default('USD'),
  })
  .prefault({});
const newOrderSchema = z.object({ walletId: idSchema, amount: z.int().positive().max(1e12) });
const ledgerCursorSchema = z.coerce.number().pipe(z.int32()).default(0);

@Controller()
export class PaymentsController {
  constructor(private readonly payments: PaymentsService) {}

  @Post('wallets')
  createWallet(
    @Body(createValidationPipe(newWalletSchema)) { currency }: z.infer<typeof newWalletSchema>,
  ): Promise<Wallet> {
    return this.payments.createWallet(currency);
  }

  @Get('wallets/:id')
  getWallet(@Param('id', createValidationPipe(idSchema)) walletId: string): Promise<Wallet> {
    return this.payments.getWallet(walletId);
  }

  @Get('wallets/:id/ledger')
  listLedgerEntries(
    @Param('id', createValidationPipe(idSchema)) walletId: string,
    @Query('after', createValidationPipe(ledgerCursorSchema)) after: number,
  ): Promise<LedgerEntry[]> {
    return this.payments.listLedgerEntries(walletId, after);
  }

  @Post('orders')
  createOrder(
    @Body(createValidationPipe(newOrderSchema)) { walletId, amount }: z.infer<typeof newOrderSchema>,
  ): Promise<Order> {
    return this.payments.createOrder(walletId, amount);
  }

  @Get('orders/:id')
  getOrder(@Param('id', createValidationPipe(idSchema)) orderId: string): Promise<Order> {
    return this.payments.getOrder(orderId);
  }
}
