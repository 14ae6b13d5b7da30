// Neither package need be installed. Only a comment in this form reaches the published types.
/** @ts-ignore */
import type { operations } from '@octokit/openapi-webhooks-types';
/** @ts-ignore */
import type Stripe from 'stripe';

/**
 * Source name to event map, which is event type to payload. Add your own:
 * `declare module 'nestjs-webhook-inbox' { interface WebhookSources { billing: StripeEvents } }`.
 */
export interface WebhookSources {}

/** A type from a package that is missing is `any`, which has every key. */
type OrNoEvents<Events> = string extends keyof Events ? {} : Events;

/** A thin event as it is sent, without the methods that Stripe's library adds. */
type ThinEvent<Event> = Event extends unknown
  ? Omit<Event, 'context' | 'fetchEvent' | 'fetchRelatedObject'> & { context?: string }
  : never;

type EventsByType<Event> = OrNoEvents<{
  [Member in Event as Member extends { type: infer Type extends string } ? Type : never]: Member;
}>;

/** @ts-ignore Older versions of the package have no thin events. */
type StripeNotification = Stripe.V2.Core.EventNotification;

export type StripeEvents = EventsByType<Stripe.Event> & EventsByType<ThinEvent<StripeNotification>>;

/** Octokit writes `pull_request.ready_for_review` as `pull-request/ready-for-review`. */
type GithubType<Name> = Name extends `${infer Head}-${infer Tail}`
  ? GithubType<`${Head}_${Tail}`>
  : Name extends `${infer Event}/${infer Action}`
    ? `${Event}.${Action}`
    : Name;

type RequestBody<Operation> = Operation extends { requestBody: { content: { 'application/json': infer Body } } }
  ? Body
  : unknown;

export type GithubEvents = OrNoEvents<{
  [Name in keyof operations as GithubType<Name>]: RequestBody<operations[Name]>;
}>;

/** Sources of these names need no declaration. */
interface BuiltInSources {
  stripe: StripeEvents;
  github: GithubEvents;
}

type SourceEvents<Source> = Source extends keyof WebhookSources
  ? WebhookSources[Source]
  : Source extends keyof BuiltInSources
    ? BuiltInSources[Source]
    : {};

type Template<Pattern> = Pattern extends `${infer Head}*${infer Tail}`
  ? `${Head}${string}${Template<Tail>}`
  : Pattern & string;

/** Stripe sends thin events only to endpoints that are configured for them, so `*` does not match them. */
type ExcludedEvents<Pattern> = Pattern extends `*${string}` ? { object: 'v2.core.event' } : never;

/** `never` where no event of the map matches. */
type MatchingEvents<Events, Pattern> = Events extends unknown
  ? Exclude<Events[Extract<keyof Events, Template<Pattern>>], ExcludedEvents<Pattern>>
  : never;

type OrUnknown<Payload> = [Payload] extends [never] ? unknown : Payload;

/** The payloads that these sources send under these types or patterns; `unknown` if their maps have none. */
export type PayloadOf<Source extends string, Type extends string> = string extends Type
  ? unknown
  : OrUnknown<MatchingEvents<SourceEvents<Source>, Type>>;

/** If `source` is omitted, the app has only one: a declared one, or the provider whose event the handler names. */
export type ImpliedSource<Annotated> =
  // oxlint-disable-next-line typescript/no-redundant-type-constituents -- it is empty only until an app adds to it
  | keyof WebhookSources
  | {
      [Source in keyof BuiltInSources]: [Annotated] extends [MatchingEvents<BuiltInSources[Source], '*'>]
        ? Source
        : never;
    }[keyof BuiltInSources];
