import { Column, Entity, PrimaryGeneratedColumn, Unique } from 'typeorm';
import type { WebhookStatus } from '../interfaces/webhook-status.interface.js';

/**
 * A stored event. The module's own migrations create the table, so nothing has to list this entity; an app that wants
 * to query it may, and TypeORM's schema sync ignores it.
 */
@Entity({ name: 'webhook_events', synchronize: false })
@Unique('webhook_events_identity', ['eventId', 'source', 'tenant', 'idScope'])
export class WebhookEvent {
  /** The event's row id. */
  @PrimaryGeneratedColumn({ name: 'id' })
  id!: number;

  @Column({ name: 'source', type: String })
  source!: string;

  /** Empty where there is no tenant. */
  @Column({ name: 'tenant', type: String })
  tenant!: string;

  /** The provider's id. */
  @Column({ name: 'event_id', type: String })
  eventId!: string;

  /** The type, for providers whose ids are unique only within a type; otherwise empty. */
  @Column({ name: 'id_scope', type: String })
  idScope!: string;

  @Column({ name: 'type', type: String })
  type!: string;

  @Column({ name: 'ordering_key', type: String, nullable: true })
  orderingKey!: string | null;

  @Column({ name: 'status', type: String })
  status!: WebhookStatus;

  /** How often a worker has claimed it. */
  @Column({ name: 'runs', type: Number })
  runs!: number;

  @Column({ name: 'last_error', type: String, nullable: true })
  lastError!: string | null;

  @Column({ name: 'occurred_at', type: Date, nullable: true })
  occurredAt!: Date | null;

  @Column({ name: 'received_at', type: Date })
  receivedAt!: Date;

  /** When it reached a final status. */
  @Column({ name: 'processed_at', type: Date, nullable: true })
  processedAt!: Date | null;

  /** The bytes as received. Null for one event of a batch, for a body above 1 MiB (kept in chunks), or once cleared. */
  // TypeORM has no binary type that every driver knows. Under this one it passes the driver's Buffer on.
  @Column({ name: 'body', type: String, nullable: true, select: false })
  body?: Buffer | null;
}
