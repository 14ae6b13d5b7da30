import type { IncomingMessage } from 'node:http';
import { createInterface } from 'node:readline';
import { Option, type Command } from 'commander';
import type { AdminRoutes, ApiError } from '../admin/api-types.js';
import { ADMIN_PATH } from '../common/limits.js';
import { tryRead } from '../common/text.js';
import { addHeader, parseHttpUrl } from './arguments.js';
import { CliError } from './cli.error.js';
import { sendRequest } from './http.js';

export interface AdminOptions {
  adminUrl: string;
  token?: string;
  adminHeader?: Record<string, string>;
}

type Route = keyof AdminRoutes;
type RouteResponse<Name extends Route> = AdminRoutes[Name]['response'];

/** Adds a command that calls the admin API of a running app. */
export function addAdminCommand(program: Command, name: string, description: string): Command {
  const url = new Option('--admin-url <url>', "the app's dashboard").default(`http://127.0.0.1:3000/${ADMIN_PATH}`);
  return program
    .command(name)
    .description(description)
    .addOption(url.env('WEBHOOK_ADMIN_URL').argParser(parseHttpUrl))
    .addOption(new Option('--token <token>', "the app's admin.token or admin.readOnlyToken").env('WEBHOOK_ADMIN_TOKEN'))
    .option(
      '--admin-header <name:value>',
      "a header for the app's own admin guards or authorize; repeatable",
      addHeader,
    );
}

function toCliError(status: number, message: unknown, baseUrl: string): CliError {
  if (status === 401) return new CliError('failed', 'The app rejected the token. Set WEBHOOK_ADMIN_TOKEN or --token.');
  if (status === 400 && typeof message === 'string') return new CliError('usage', message);
  // An app without the admin option returns Nest's own 404.
  if (typeof message === 'string' && !/^Cannot (GET|POST) /.test(message)) {
    return new CliError(status > 500 ? 'unreachable' : 'failed', `${message} (${status})`);
  }
  return new CliError(
    status >= 500 ? 'unreachable' : 'failed',
    `${baseUrl} responded with ${status}, which is not a response of the admin API. Check the app's admin option, and --admin-url.`,
  );
}

export class AdminClient {
  private readonly baseUrl: string;
  private readonly headers: Record<string, string>;

  /** The URL may be the app's own, or the dashboard's as copied from a browser. */
  constructor({ adminUrl, token, adminHeader }: AdminOptions) {
    const { origin, pathname, username, password } = new URL(adminUrl);
    this.baseUrl = `${origin}${pathname.split(`/${ADMIN_PATH}`)[0]?.replace(/\/$/, '')}/${ADMIN_PATH}`;
    if (username || password) throw new CliError('usage', 'Pass credentials with --token or --admin-header.');
    this.headers = { ...(token && { authorization: `Bearer ${token.trim()}` }), ...adminHeader };
  }

  /** Returns the last line of the response, and calls `onLine` with each. */
  call<Name extends Route>(
    route: Name,
    query: AdminRoutes[Name]['query'],
    { id, onLine }: { id?: number; onLine?: (line: RouteResponse<Name>) => void } = {},
  ): Promise<RouteResponse<Name>> {
    const [method, path] = route.replace(':id', String(id)).split(' ') as ['GET' | 'POST', string];
    const parameters = Object.entries(query).filter(([, value]) => value !== undefined);
    const search = new URLSearchParams(parameters.map(([name, value]): [string, string] => [name, String(value)]));
    const url = `${this.baseUrl}/api/${path}?${search.toString()}`;
    return sendRequest({ method, url, headers: this.headers, body: Buffer.alloc(0) }, (response) =>
      this.readResponse(response, onLine),
    );
  }

  /** Calls `route` until a response has no `next`, and yields each response. */
  async *callInSteps<Name extends Route>(
    route: Name,
    query: AdminRoutes[Name]['query'],
  ): AsyncGenerator<RouteResponse<Name>> {
    let cursor: string | undefined;
    do {
      const response = await this.call(route, { ...query, cursor });
      yield response;
      cursor = (response as { next?: string }).next;
    } while (cursor);
  }

  private async readResponse<Line>(response: IncomingMessage, onLine?: (line: Line) => void): Promise<Line> {
    const { statusCode = 0 } = response;
    let lastLine: Partial<ApiError> | undefined;
    for await (const line of createInterface({ input: response })) {
      lastLine = tryRead(() => JSON.parse(line) as object);
      if (!lastLine || statusCode !== 200 || lastLine.statusCode) break;
      onLine?.(lastLine as Line);
    }
    if (lastLine && statusCode === 200 && !lastLine.statusCode) return lastLine as Line;
    response.destroy();
    throw toCliError(lastLine?.statusCode ?? statusCode, lastLine?.message, this.baseUrl);
  }
}
