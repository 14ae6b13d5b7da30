import type { JSX } from 'preact';
import { callApi } from '../api.js';
import { Badge } from '../components/event-table.js';
import { ResourceStatus } from '../components/resource-status.js';
import { Table } from '../components/table.js';
import { Time } from '../components/time.js';
import { formatNumber, formatSource } from '../format.js';
import { useResource } from '../use-resource.js';

const REFRESH_MS = 10_000;
const RECOVERY_STEP = 'Then reverify the quarantine, reconcile, or resend from the provider.';
const SIGNATURE_FORMAT_STEP =
  'Check that the source uses the preset of this provider, and that no proxy removes or rewrites the signature.';

const NEXT_STEPS = new Map(
  Object.entries({
    signature: `Compare the source's secret with the one at the provider. ${RECOVERY_STEP}`,
    timestamp: `Check this host's clock. ${RECOVERY_STEP}`,
    tenant: `Check the tenant in the webhook URL, and that the secret function returns its secret. ${RECOVERY_STEP}`,
    missing: SIGNATURE_FORMAT_STEP,
    malformed: SIGNATURE_FORMAT_STEP,
    replay: 'A signature was reused with another body. If this continues, rotate the secret.',
    'too-large': 'Raise the body size limit, then resend from the provider.',
    overloaded: 'Too many request bodies were being read at once. Add instances if this continues.',
    slow: 'The body arrived too slowly. Check the network and any proxy.',
    consumed: 'A middleware read the body first. Exclude the webhook route from it, then resend from the provider.',
    unavailable: 'Check the database and the log. Reconcile if the provider does not retry.',
  }),
);

export function RejectionsView(): JSX.Element {
  const resource = useResource(['rejections'], (signal) => callApi('GET refusals', {}, { signal }), {
    refreshMs: REFRESH_MS,
  });
  return (
    <>
      <ResourceStatus resource={resource} />
      <p class="muted">Rejected requests by source, tenant and reason, most recent first.</p>
      {resource.data && (
        <Table
          label="Rejections"
          rows={resource.data.refusals}
          getKey={({ source, tenant, reason }) => JSON.stringify([source, tenant, reason])}
          emptyText="No request has been rejected."
          columns={{
            Source: formatSource,
            Reason: ({ reason }) => <Badge state={reason} />,
            Requests: ({ count }) => formatNumber(count),
            First: ({ firstAt }) => <Time at={firstAt} />,
            Last: ({ at }) => <Time at={at} />,
            'Next step': ({ reason, detail }) => (
              <>
                {NEXT_STEPS.get(reason) ?? "Check the app's log."}
                {detail && <span class="muted block">Last error: {detail}</span>}
              </>
            ),
          }}
        />
      )}
    </>
  );
}
