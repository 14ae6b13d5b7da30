import { Module } from '@nestjs/common';
import { PaymentsController } from './payments.controller.js';
import { PaymentsService } from './payments.service.js';
import { PaymentFailedProcessor } from './processors/payment-failed.processor.js';
import { PaymentRefundedProcessor } from './processors/payment-refunded.processor.js';
import { PaymentSucceededProcessor } from './processors/payment-succeeded.processor.js';

@Module({
  controllers: [PaymentsController],
  providers: [PaymentsService, PaymentSucceededProcessor, PaymentFailedProcessor, PaymentRefundedProcessor],
})
export class PaymentsModule {}
