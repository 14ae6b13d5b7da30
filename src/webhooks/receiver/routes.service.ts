import { Inject, Injectable, RequestMethod } from '@nestjs/common';
import { ApplicationConfig } from '@nestjs/core';
import { ADMIN_PATH } from '../common/limits.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import type { Source } from '../interfaces/source.interface.js';
import { splitUrl } from '../providers/core/request.js';

export interface Target {
  source: Source;
  tenant: string | undefined;
}

const normalizePath = (path: string): string => `/${path}`.replace(/\/+/g, '/').replace(/\/$/, '');

function stripQueryAndSlash(url: string): string {
  const path = splitUrl(url).base;
  return path.endsWith('/') ? path.slice(0, -1) : path;
}

const getMethods = ({ provider }: Source): readonly ('GET' | 'POST')[] => provider.definition.methods ?? ['POST'];

/** Maps request paths to sources. Nest's router cannot, because the body is read before it runs. */
@Injectable()
export class RoutesService {
  /** In lower case, since Express ignores case. */
  private readonly sources = new Map<string, Source>();
  private readonly patterns: { pattern: string; source: Source }[] = [];
  private readonly base: string;
  private prefix?: RegExp;

  /** The global prefix is read late, since the app sets it after its modules are instantiated. */
  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly config: ApplicationConfig,
  ) {
    this.base = normalizePath(settings.path);
    for (const source of settings.sources.values()) {
      const customPaths = Object.hasOwn(settings.routes, source.name) ? [settings.routes[source.name] ?? ''] : [];
      for (const path of new Set([...customPaths, `${this.base}/${source.name}`].map(normalizePath)))
        this.addRoute(path, source);
    }
  }

  /** For Nest's route decorators. */
  getPatterns(method: 'GET' | 'POST'): string[] {
    return this.patterns.filter(({ source }) => getMethods(source).includes(method)).map(({ pattern }) => pattern);
  }

  /**
   * The source's first path, without the app's global prefix. It ends in `/:tenant` if the source has a tenant in its
   * URL.
   */
  getPattern(source: Source): string {
    return this.patterns.find((route) => route.source === source)?.pattern ?? '';
  }

  /** The path that a sender uses for a pattern: under the app's global prefix, unless the app excludes it. */
  getServedPath(pattern: string, method: 'GET' | 'POST'): string {
    const isExcluded = this.config
      .getGlobalPrefixOptions()
      .exclude?.some(
        ({ pathRegex, requestMethod }) =>
          [RequestMethod.ALL, RequestMethod[method]].includes(requestMethod) && pathRegex.test(pattern),
      );
    return isExcluded ? pattern : normalizePath(this.config.getGlobalPrefix()) + pattern;
  }

  /** Every route, such as `POST /api/webhooks/stripe`. */
  describeRoutes(): string[] {
    return this.patterns.flatMap(({ pattern, source }) =>
      getMethods(source).map((method) => `${method} ${this.getServedPath(pattern, method)}`),
    );
  }

  matchRequest(method: string | undefined, url: string): Target | undefined {
    const target = this.findTarget(this.getLocalPath(url));
    const methods: readonly unknown[] = target ? getMethods(target.source) : [];
    return methods.includes(method) ? target : undefined;
  }

  /**
   * Whether the router serves a source at `url` with any method. Unlike `match`, it requires the right global prefix.
   */
  isSourceUrl(url: string): boolean {
    const path = this.getLocalPath(url);
    const target = this.findTarget(path);
    if (!target) return false;
    const hasPrefix = path !== stripQueryAndSlash(url);
    const pattern = target.tenant === undefined ? path : path.replace(/[^/]+$/, ':tenant');
    return getMethods(target.source).some((method) => (this.getServedPath(pattern, method) !== pattern) === hasPrefix);
  }

  /** Whether `routerPath` is the route of a source, of the dashboard or of the admin API. */
  isModuleRoute(routerPath: string): boolean {
    const path = this.getLocalPath(routerPath);
    const isAdminRoute = Boolean(this.settings.admin) && `${path}/`.startsWith(`${normalizePath(ADMIN_PATH)}/`);
    return isAdminRoute || this.patterns.some(({ pattern }) => pattern === path);
  }

  /** Whether a path that Nest registers with the router is a source's, with or without the global prefix. */
  isSourcePattern(routerPath: string): boolean {
    return this.patterns.some(({ pattern }) => routerPath.endsWith(pattern));
  }

  isUnderBase(url: string): boolean {
    return this.base !== '' && this.getLocalPath(url).startsWith(`${this.base}/`);
  }

  private findTarget(path: string): Target | undefined {
    const exactSource = this.sources.get(path.toLowerCase());
    if (exactSource && !exactSource.provider.hasTenantInUrl) return { source: exactSource, tenant: undefined };
    const slashIndex = path.lastIndexOf('/');
    const source = this.sources.get(path.slice(0, slashIndex).toLowerCase());
    if (!source?.provider.hasTenantInUrl) return undefined;
    try {
      const tenant = decodeURIComponent(path.slice(slashIndex + 1));
      return tenant === '' ? undefined : { source, tenant };
    } catch {
      return undefined;
    }
  }

  private addRoute(path: string, source: Source): void {
    if (!/^(\/[\w.~@=,-]+)*$/.test(path)) {
      throw new Error(
        `WebhooksModule: the path "${path}" of the source "${source.name}" must be a literal path, with no parameters.`,
      );
    }
    const conflictingSource = this.sources.get(path.toLowerCase());
    if (conflictingSource)
      throw new Error(
        `WebhooksModule: the sources "${conflictingSource.name}" and "${source.name}" share the path ${path}.`,
      );
    this.sources.set(path.toLowerCase(), source);
    this.patterns.push({ pattern: source.provider.hasTenantInUrl ? `${path}/:tenant` : path, source });
  }

  /**
   * Removes the query, a trailing slash and the global prefix, which is optional because the app can exclude routes.
   */
  private getLocalPath(url: string): string {
    this.prefix ??= this.createPrefixPattern();
    const path = stripQueryAndSlash(url);
    return this.sources.has(path) ? path : path.replace(this.prefix, '');
  }

  private createPrefixPattern(): RegExp {
    const segments = normalizePath(this.config.getGlobalPrefix()).split('/').slice(1);
    const parts = segments.map((part) => (part.includes(':') ? '/[^/]+' : `/${RegExp.escape(part)}`));
    return new RegExp(`^${parts.join('')}(?=/|$)`, 'i');
  }
}
