import { jest } from '@jest/globals';
import { createRawRequest, createSender, getSourceUrl, SCHEMES } from './support.js';

const [T0, T1, T2] = ['2026-03-01T12:00:00Z', '2026-03-01T12:01:00Z', '2026-03-01T12:02:00Z'];
const FULFILLMENT_ORDER = 'gid://shopify/FulfillmentOrder/1';

const readEvent = (scheme: string, body: unknown, headers = {}) =>
  createSender(scheme).read(createRawRequest(getSourceUrl(scheme), body, headers))[0];
const getStableContent = (scheme: string, payload: unknown) =>
  createSender(scheme).provider.definition.stableContent?.(payload) ?? payload;

afterEach(() => jest.useRealTimers());

// prettier-ignore
test.each<[string, object, string, string | undefined, string | undefined]>([
  ['check_run.created', { check_run: { id: 1, started_at: T0, completed_at: null } }, 'check_run:1', T0, 'created'],
  ['check_run.completed', { check_run: { id: 1, started_at: T0, completed_at: T1 } }, 'check_run:1', T1, 'deleted'],
  ['check_run.rerequested', { check_run: { id: 1, started_at: T0, completed_at: T1 } }, 'check_run:1', T1, 'deleted'],
  ['workflow_job.queued', { workflow_job: { id: 1, created_at: T0, started_at: T0 } }, 'workflow_job:1', T0, 'created'],
  ['workflow_job.in_progress', { workflow_job: { id: 1, created_at: T0, started_at: T1 } }, 'workflow_job:1', T1, undefined],
  ['release.created', { release: { id: 1, created_at: T0, published_at: null } }, 'release:1', T0, 'created'],
  ['release.published', { release: { id: 1, created_at: T0, published_at: T1 } }, 'release:1', T1, undefined],
  ['release.edited', { release: { id: 1, published_at: T1, updated_at: T2 } }, 'release:1', T2, undefined],
  ['release.unpublished', { release: { id: 1, created_at: T0, published_at: null } }, 'release:1', undefined, undefined],
  ['pull_request_review.submitted', { review: { id: 1, submitted_at: T1 } }, 'pull_request_review:1', T1, undefined],
  ['security_advisory.updated', { security_advisory: { ghsa_id: 'G', updated_at: T1 } }, 'security_advisory:G', T1, undefined],
  ['status', { id: 1, sha: 'abc', context: 'ci', updated_at: T1, repository: { id: 9 } }, 'status:9:abc:ci', T1, undefined],
])('GitHub %s has an ordering key, a time and a rank', (type, payload, orderingKey, time, rank) => {
  const [event, action] = type.split('.');
  expect(readEvent('github', { ...payload, action }, { 'x-github-event': event })).toMatchObject({ orderingKey, occurredAt: time && new Date(time), rank });
});

// prettier-ignore
test.each<[string, unknown, string, string, object?]>([
  ['shopify', { fulfillment_order: { id: FULFILLMENT_ORDER } }, FULFILLMENT_ORDER, T1, { 'x-shopify-triggered-at': T1 }],
  ['shopify', { original_fulfillment_order: { id: FULFILLMENT_ORDER } }, FULFILLMENT_ORDER, T1, { 'x-shopify-triggered-at': T1 }],
  ['shopify', { fulfillment_order_merges: { fulfillment_order: { id: FULFILLMENT_ORDER } } }, FULFILLMENT_ORDER, T1, { 'x-shopify-triggered-at': T1 }],
  ['shopify', { order_edit: { id: 5, order_id: 7, created_at: T0, committed_at: T1 } }, '7', T1],
  ['gitlab', { object_kind: 'build', build_id: 3, build_created_at: T0, build_started_at: '2026-03-01 12:01:00 UTC', build_finished_at: null }, 'build:3', T1],
  ['gitlab', { object_kind: 'deployment', deployment_id: 3, status_changed_at: '2026-03-01 14:01:00 +0200' }, 'deployment:3', T1],
  ['gitlab', { object_kind: 'pipeline', object_attributes: { id: 3, created_at: T0 }, builds: [{ finished_at: T1 }, { created_at: T2 }] }, 'pipeline:3', T2],
  ['twilio', `CallSid=CA1&Timestamp=${encodeURIComponent('Sun, 01 Mar 2026 12:01:00 +0000')}`, 'CA1', T1],
  ['twilio', `EventType=onMessageUpdated&MessageSid=IM1&DateCreated=${T0}&DateUpdated=${T1}`, 'IM1', T1],
])('%s reads the ordering key and the time of %j', (scheme, body, orderingKey, time, headers = {}) => {
  expect(readEvent(scheme, body, headers)).toMatchObject({ orderingKey, occurredAt: new Date(time) });
});

test.each([
  ['stripe', 'customer.subscription.created', 'customer.subscription.updated', 'customer.subscription.deleted'],
  ['github', 'issues.opened', 'issues.edited', 'issues.deleted'],
  ['shopify', 'orders/create', 'orders/updated', 'orders/delete'],
  ['linear', 'Issue.create', 'Issue.update', 'Issue.remove'],
  ['hubspot', 'contact.creation', 'contact.propertyChange', 'contact.deletion'],
  ['svix', 'user.created', 'user.updated', 'user.deleted'],
  ['discord', 'ENTITLEMENT_CREATE', 'ENTITLEMENT_UPDATE', 'ENTITLEMENT_DELETE'],
  ['twilio', 'onMessageAdded', 'onMessageUpdated', 'onMessageRemoved'],
])('%s ranks %s before %s before %s', (scheme, ...types) => {
  const sender = createSender(scheme);
  expect(types.map((type) => sender.read(sender.signed({ type }))[0].rank)).toEqual(['created', undefined, 'deleted']);
});

test.each<[string, (value: string) => object]>([
  ['hmac', (attempt) => ({ attempt })],
  ['adyen', (value) => ({ eventDate: value, additionalData: { hmacSignature: value } })],
  ['hubspot', (attemptNumber) => ({ attemptNumber })],
  ['linear', (webhookTimestamp) => ({ webhookTimestamp })],
  ['meta', (value) => ({ contact: { profile: { name: value } }, image: { id: '1', url: value } })],
  ['momo', (value) => ({ responseTime: value, signature: value })],
  ['paddle', (notification_id) => ({ notification_id })],
  ['paypal', (href) => ({ links: [{ href }] })],
  ['slack', (user_id) => ({ authorizations: [{ user_id }] })],
  ['stripe', (value) => ({ pending_webhooks: value, data: { object: { receipt_url: value } } })],
  ['twilio', (RetryCount) => ({ RetryCount })],
  ['zalopay', (server_time) => ({ server_time })],
  ['zoom', (value) => ({ download_token: value, files: [{ download_url: value }] })],
])('the stable content of %s omits what a retry changes, and keeps the rest', (scheme, createRetryFields) => {
  const getContent = (attempt: string, amount: number) =>
    getStableContent(scheme, { ...createRetryFields(attempt), amount });
  expect(getContent('1', 100)).toEqual(getContent('2', 100));
  expect(getContent('1', 100)).not.toEqual(getContent('1', 200));
});

test.each(SCHEMES)('two %s samples with one id have equal stable content', (scheme) => {
  const sender = createSender(scheme);
  const [first, second] = [T0, T1].map((time) => {
    jest.useFakeTimers({ now: new Date(time) });
    return getStableContent(scheme, sender.read(sender.signed({ id: '1234' }))[0].payload);
  });
  expect(first).toEqual(second);
});

// prettier-ignore
test.each<[string, object, string[]]>([
  ['stripe', { data: { object: { id: 'in_1', customer: 'cus_1', payment_intent: null, parent: { subscription_details: { subscription: 'sub_1' } } } } }, ['in_1', 'cus_1', 'sub_1']],
  ['shopify', { id: 1, customer: { id: 2 } }, ['1', '2']],
  ['razorpay', { payload: { payment: { entity: { id: 'pay_1', order_id: 'order_1' } }, order: { entity: { id: 'order_1' } } } }, ['pay_1', 'order_1']],
  ['square', { data: { type: 'payment', id: 'p', object: { payment: { order_id: 'o', customer_id: 'c' } } } }, ['p', 'o', 'c']],
  ['adyen', { pspReference: 'P', originalReference: '', merchantReference: 'order-1' }, ['P', 'order-1']],
  ['paypal', { resource: { id: 'C', supplementary_data: { related_ids: { order_id: 'O' } } } }, ['C', 'O']],
])('%s has search keys for %j', (scheme, payload, expected) => {
  const searchKeys = createSender(scheme).provider.definition.searchKeys!({ payload, type: 'any', headers: {} });
  expect(searchKeys.filter(Boolean)).toEqual(expected);
});
