export type PauseScope = { handler: string } | { source: string; tenant?: string };

/** What keeps a job from running. */
export type WaitReason =
  /** No live process has the handler. */
  | 'worker'
  /** The job is ready, and runs when a worker has a free slot. */
  | 'slot'
  /** The delay after a failed attempt or `RetryLater`. */
  | 'retry'
  | 'ordering-key'
  | 'strict-order'
  | 'concurrency'
  | 'throttle'
  | 'debounce'
  | 'batch'
  | 'pause'
  /** The job is parked, because the workers of one group have different handlers. */
  | 'deploy';

/** The limits of a handler, without their key functions. */
export interface HandlerLimits {
  concurrency?: { limit: number; isKeyed: boolean };
  throttle?: { limit: number; periodMs: number; isKeyed: boolean };
  debounce?: { periodMs: number; maxWaitMs: number };
  batch?: { maxSize: number; maxWaitMs: number };
  strictOrder?: boolean;
  priority?: number;
}

export interface HandlerStatus {
  name: string;
  group: string;
  sources: string[];
  types: string[];
  limits: HandlerLimits;
  /** Whether the handler itself is paused. Paused sources and tenants are in `HandlerOverview.pauses`. */
  isPaused: boolean;
  /** Jobs that wait for anything, parked ones included. */
  waitingCount: number;
  runningCount: number;
  parkedCount: number;
  deadCount: number;
  /** How long its oldest due job has waited. 0 if there is none. */
  lagMs: number;
  /** The live processes that have it, each as `host:pid`. */
  processes: string[];
}

export interface HandlerOverview {
  handlers: HandlerStatus[];
  pauses: PauseScope[];
  groups: { name: string; processes: string[] }[];
}
