import { RequestMethod } from '@nestjs/common';
import { WebhookDashboardController } from '../../src/webhooks/admin/controllers/dashboard.controller.js';
import { ADMIN_CONTROLLERS } from '../../src/webhooks/admin/create-admin.js';
import type { TestApp } from './app.js';

export const TOKEN = 'an-admin-token-for-tests';

/** Every route of the API, such as `GET events/:id`, from Nest's metadata. */
export const ADMIN_ROUTES = ADMIN_CONTROLLERS.filter((controller) => controller !== WebhookDashboardController)
  .flatMap(({ prototype }) => Object.getOwnPropertyNames(prototype).map((name) => prototype[name]))
  .filter((method) => Reflect.hasOwnMetadata('method', method))
  .map((method) => `${RequestMethod[Reflect.getMetadata('method', method)]} ${Reflect.getMetadata('path', method)}`);

/** Calls the admin API, as in `call('POST retry?id=1')`. */
export function createAdminClient(
  { url }: Pick<TestApp, 'url'>,
  defaults: object = { authorization: `Bearer ${TOKEN}` },
) {
  return async (route: string, headers: object = {}, body?: string) => {
    const [method, path] = route.split(' ');
    const response = await fetch(`${url}/webhook-admin/api/${path}`, {
      method,
      body,
      headers: { ...defaults, ...headers },
    });
    const text = await response.text();
    const lines = text.trim().split('\n');
    const json = response.headers.get('content-type')?.includes('json') ? JSON.parse(lines.at(-1)) : undefined;
    return { status: response.status, headers: response.headers, text, lines, json };
  };
}
