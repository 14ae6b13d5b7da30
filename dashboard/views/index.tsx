import type { JSX } from 'preact';
import type { Route, RouteQuery } from '../router.js';
import type { Permissions } from '../session.js';
import { AuditView } from './audit.js';
import { ConflictView } from './conflict.js';
import { ConflictsView } from './conflicts.js';
import { DeadEventsView } from './dead.js';
import { EncryptionView } from './encryption.js';
import { EventView } from './event.js';
import { EventsView } from './events.js';
import { HandlersView } from './handlers.js';
import { OverviewView } from './overview.js';
import { TenantPausesView } from './pauses.js';
import { QuarantineView } from './quarantine.js';
import { ReconciliationView } from './reconciliation.js';
import { RejectionsView } from './rejections.js';

interface ViewDefinition {
  path: string;
  title: string;
  View: (props: { query: RouteQuery }) => JSX.Element;
  requires?: (keyof Permissions)[];
  /** Only for a caller who has a tenant. */
  isTenantOnly?: boolean;
  /** The view of one item, at `<path>/<id>`. */
  item?: { title: string; View: (props: { id: number }) => JSX.Element };
}

export interface ResolvedView {
  /** The path of the navigation entry to mark as current. */
  section?: string;
  title: string;
  content?: JSX.Element;
}

const VIEWS: ViewDefinition[] = [
  { path: '/', title: 'Overview', View: OverviewView },
  { path: '/events', title: 'Events', View: EventsView, item: { title: 'Event', View: EventView } },
  { path: '/dead', title: 'Dead', View: DeadEventsView, requires: ['readContent'] },
  { path: '/handlers', title: 'Handlers', View: HandlersView, requires: ['allTenants'] },
  { path: '/pauses', title: 'Pauses', View: TenantPausesView, isTenantOnly: true },
  { path: '/conflicts', title: 'Conflicts', View: ConflictsView, item: { title: 'Conflict', View: ConflictView } },
  { path: '/refusals', title: 'Rejections', View: RejectionsView },
  { path: '/quarantine', title: 'Quarantine', View: QuarantineView },
  { path: '/reconciliation', title: 'Reconciliation', View: ReconciliationView },
  { path: '/audit', title: 'Audit log', View: AuditView },
  { path: '/encryption', title: 'Encryption', View: EncryptionView, requires: ['change', 'allTenants'] },
];

export const getPermittedViews = (permissions: Permissions): ViewDefinition[] =>
  VIEWS.filter(
    ({ requires = [], isTenantOnly }) =>
      requires.every((permission) => permissions[permission]) && !(isTenantOnly && permissions.allTenants),
  );

export function resolveView({ path, query }: Route, permissions: Permissions): ResolvedView {
  const [, section = path, id] = /^(.+)\/(\d{1,15})$/.exec(path) ?? [];
  const view = VIEWS.find((definition) => definition.path === section);
  if (!view || (id && !view.item)) return { title: 'Page not found' };
  const { title, View, item } = view;
  if (!getPermittedViews(permissions).includes(view))
    return { title, content: <p>Your role or tenant has no access to this view.</p> };
  if (id && item) return { section, title: `${item.title} ${id}`, content: <item.View id={Number(id)} /> };
  return { section, title, content: <View query={query} /> };
}
