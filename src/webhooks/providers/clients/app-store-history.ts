import { DAY } from '../../common/time.js';
import { signJwt } from '../core/jwt.js';
import type { BuiltInList, PollContext, PolledEvent, SecretSource } from '../core/types.js';
import { buildUrl, requestJson, resolveForTenant, type PerTenant } from './api-client.js';
import { decodeNotification } from './app-store-notification.js';
import { createPagedList, type PagedListOptions } from './paged-list.js';
import { RETENTION_MARGIN_MS } from './poll-window.js';
import { runAbortable } from './run-abortable.js';

/** An In-App Purchase key from App Store Connect. */
export interface AppStoreCredentials {
  issuerId: PerTenant<string | undefined>;
  keyId: PerTenant<string | undefined>;
  /** The content of the `.p8` file. */
  privateKey: PerTenant<string | undefined>;
  /** Default: the API of the source's `environment`. */
  baseUrl: string;
}

interface History {
  notificationHistory?: { signedPayload: string }[];
  hasMore?: boolean;
  paginationToken?: string;
}

const ENVIRONMENTS = {
  Production: { defaultUrl: 'https://api.storekit.apple.com', retentionMs: 180 * DAY - RETENTION_MARGIN_MS },
  Sandbox: { defaultUrl: 'https://api.storekit-sandbox.apple.com', retentionMs: 30 * DAY - RETENTION_MARGIN_MS },
};
const TOKEN_LIFETIME_SECONDS = 300;

/** The notification history of each app in `bundleIds`. */
export function createAppStoreList(
  credentials: Partial<AppStoreCredentials> | undefined,
  bundleIds: SecretSource,
  environment: keyof typeof ENVIRONMENTS,
): BuiltInList | undefined {
  const { issuerId, keyId, privateKey, baseUrl } = credentials ?? {};
  // The preset rejects an unknown `environment` at startup.
  if (!issuerId || !keyId || !privateKey || !(environment in ENVIRONMENTS)) return undefined;
  const { retentionMs, defaultUrl } = ENVIRONMENTS[environment];

  const createToken = async (bundleId: string, context: PollContext): Promise<string> => {
    const iat = Math.floor(Date.now() / 1000);
    const iss = await resolveForTenant('issuerId', issuerId, context);
    const claims = { iss, iat, exp: iat + TOKEN_LIFETIME_SECONDS, aud: 'appstoreconnect-v1', bid: bundleId };
    const key = await resolveForTenant('privateKey', privateKey, context);
    return signJwt(claims, 'ES256', key, await resolveForTenant('keyId', keyId, context));
  };

  const createAppReader =
    (bundleId: string): PagedListOptions['createReader'] =>
    async (context, { startMs, endMs }) =>
    async (paginationToken) => {
      const request = {
        url: buildUrl(baseUrl ?? defaultUrl, '/inApps/v1/notifications/history', { paginationToken }),
        headers: {
          authorization: `Bearer ${await createToken(bundleId, context)}`,
          'content-type': 'application/json',
        },
        body: JSON.stringify({ startDate: startMs, endDate: endMs }),
      };
      const { body } = await requestJson<History>(request, context);
      const events = (body.notificationHistory ?? []).map(({ signedPayload }) => {
        const payload = decodeNotification(signedPayload);
        // Apple does not document that it filters by `signedDate`, so only its own filter applies.
        return { id: payload.notificationUUID, type: payload.notificationType, payload, listedAt: NaN };
      });
      return { events, nextCursor: body.hasMore ? body.paginationToken : undefined };
    };

  async function* fetch(context: PollContext): AsyncIterable<PolledEvent> {
    const { tenant = '', signal } = context;
    const resolved =
      typeof bundleIds === 'function' ? await runAbortable(() => bundleIds({ tenant }), signal) : bundleIds;
    const apps = [resolved].flat().filter((bundleId) => typeof bundleId === 'string');
    if (apps.length === 0) throw new Error('bundleId() returned no value');
    for (const bundleId of apps) {
      yield* createPagedList({ retentionMs, order: 'oldestFirst', createReader: createAppReader(bundleId) }).fetch(
        context,
      );
    }
  }

  return { fetch, retentionMs };
}
