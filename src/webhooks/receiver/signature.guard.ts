import { Injectable, NotFoundException, type CanActivate, type ExecutionContext } from '@nestjs/common';
import { getDelivery } from './delivery.js';
import { ReceiverService } from './receiver.service.js';

/** Allows only requests whose signature matches their raw bytes. */
@Injectable()
export class SignatureGuard implements CanActivate {
  constructor(private readonly receiver: ReceiverService) {}

  async canActivate(context: ExecutionContext): Promise<boolean> {
    const delivery = getDelivery(context.switchToHttp().getRequest());
    if (!delivery) throw new NotFoundException();
    clearTimeout(delivery.stallTimer);
    delivery.stallTimer = undefined;
    await this.receiver.authenticate(delivery);
    return true;
  }
}
