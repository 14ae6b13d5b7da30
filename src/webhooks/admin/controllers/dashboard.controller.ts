import { Controller, Get, Res, VERSION_NEUTRAL } from '@nestjs/common';
import { ADMIN_PATH } from '../../common/limits.js';
import { sendResponse, type PlatformResponse } from '../../http/send-response.js';
import type { HttpResponse } from '../../providers/core/types.js';
import { createDashboardPage } from '../dashboard.js';

/** The page contains no data, so it needs no authorization. */
@Controller({ path: ADMIN_PATH, version: VERSION_NEUTRAL })
export class WebhookDashboardController {
  private page?: HttpResponse;

  @Get()
  getPage(@Res() response: PlatformResponse): void {
    sendResponse(response, (this.page ??= createDashboardPage()));
  }
}
