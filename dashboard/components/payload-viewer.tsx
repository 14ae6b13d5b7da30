import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import { callApi, fetchEventBody, type EventBody } from '../api.js';
import { formatBytes } from '../format.js';
import { indentJson } from '../json-text.js';
import { startOperation } from '../operations/operation-store.js';
import { useResource } from '../use-resource.js';
import { ResourceError } from './resource-status.js';
import { TextViewer } from './text-viewer.js';

const MAX_PREVIEW_BYTES = 64_000;

function saveFile(blob: Blob, fileName: string): void {
  const link = Object.assign(document.createElement('a'), { href: URL.createObjectURL(blob), download: fileName });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** For a form or XML body: the JSON of what the handlers receive. */
async function loadParsedPayload(id: number, body: EventBody, signal: AbortSignal): Promise<string | undefined> {
  if (body.totalBytes > MAX_PREVIEW_BYTES) return undefined;
  return JSON.stringify((await callApi('GET events/:id', { id }, { signal })).payload);
}

/** Loads a bounded prefix of the body once. Only Copy and Download transfer all of it. */
export function PayloadViewer({ id }: { id: number }): JSX.Element {
  const [isRaw, setRaw] = useState(false);
  const resource = useResource(
    ['body', id],
    async (signal) => {
      const body = await fetchEventBody({ id, maxBytes: MAX_PREVIEW_BYTES }, { signal });
      const text = await body.blob.text();
      const json = /^\s*[{[]/.test(text) ? text : await loadParsedPayload(id, body, signal);
      return { ...body, text, indentedText: json && indentJson(json) };
    },
    { ignoresChanges: true },
  );
  if (!resource.data) return resource.error ? <ResourceError resource={resource} /> : <p class="muted">Loading…</p>;
  const { blob, text, indentedText, totalBytes, isMasked } = resource.data;
  const isTruncated = blob.size < totalBytes;

  const exportBody = (title: string, pastTense: string, write: (body: Blob) => unknown): void =>
    startOperation(`${title}: payload of event ${id}`, async ({ signal, report }) => {
      report({ text: `Loading ${formatBytes(totalBytes)}…` });
      await write(isTruncated ? (await fetchEventBody({ id }, { signal, timeoutMs: Infinity })).blob : blob);
      return { text: `${pastTense} ${formatBytes(totalBytes)}.` };
    });
  const copyBody = (): void =>
    exportBody('Copy', 'Copied', async (body) => {
      if (!isSecureContext) throw new Error('The browser allows copying only over HTTPS. Use Download.');
      await navigator.clipboard.writeText(await body.text());
    });
  const downloadBody = (): void => exportBody('Download', 'Downloaded', (body) => saveFile(body, `event-${id}.txt`));

  return (
    <>
      <div class="section-heading">
        <span class="muted">
          {isTruncated && `The first ${formatBytes(blob.size)} of `}
          {formatBytes(totalBytes)}, {isMasked ? 'as stored, with any signature masked' : 'as received'}
        </span>
        <div class="toolbar">
          {indentedText && (
            <button aria-pressed={isRaw} onClick={() => setRaw(!isRaw)}>
              Raw
            </button>
          )}
          <button onClick={copyBody}>Copy</button>
          <button onClick={downloadBody}>Download</button>
        </div>
      </div>
      <TextViewer label="Payload" text={isRaw ? text : (indentedText ?? text)} />
    </>
  );
}
