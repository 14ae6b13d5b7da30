import { X509Certificate, type KeyObject } from 'node:crypto';
import { rootCertificates } from 'node:tls';
import {
  buildChain,
  getKeyValidAt,
  parseCertificates,
  toCertifiedKey,
  type CertifiedKey,
} from '../core/certificates.js';
import { readPemKey } from '../core/pem-keys.js';
import { malformed, createSignatureFailure } from '../core/signatures.js';
import type { VerificationFailure } from '../core/types.js';
import { PAYPAL_INTERMEDIATE_CERTIFICATE } from './ca-certificates.js';
import { downloadText, type DownloadOptions } from './download.js';
import { KeyCache } from './key-cache.js';

export interface PaypalCertificateOptions extends DownloadOptions {
  /** Certificates that are trusted without a download or a chain, in PEM, by URL. */
  certificates?: Record<string, string>;
  /** CA certificates in PEM that are trusted in addition to Node's roots, in case PayPal changes its issuer. */
  caCertificates?: readonly string[];
}

/** Narrower than all of paypal.com, where users can upload files. */
const DOWNLOADABLE_URL = /^https:\/\/api(-m)?(\.sandbox)?\.paypal\.com\/v1\/notifications\/certs\/CERT-[\w-]{1,100}$/;

const FOREIGN_URL = malformed("the paypal-cert-url header, which must name one of PayPal's certificates,");

let nodeRoots: X509Certificate[] | undefined;

function isPaypalUrl(text: string): boolean {
  if (!URL.canParse(text)) return false;
  const { protocol, username, password, port, hostname } = new URL(text);
  return protocol === 'https:' && !username && !password && !port && `.${hostname}`.endsWith('.paypal.com');
}

export class PaypalCertificates {
  private readonly trustedPems: Map<string, string>;
  private readonly cache = new KeyCache<CertifiedKey>();

  constructor(private readonly options: PaypalCertificateOptions) {
    this.trustedPems = new Map(Object.entries(options.certificates ?? {}));
  }

  /** Rejects if the certificate cannot be downloaded or has no chain, so that PayPal retries. */
  async getKey(url: string, validAt: number): Promise<KeyObject | VerificationFailure> {
    const pem = this.trustedPems.get(url);
    if (pem !== undefined) return isPaypalUrl(url) ? readPemKey(pem) : FOREIGN_URL;
    if (!DOWNLOADABLE_URL.test(url)) return FOREIGN_URL;
    return getKeyValidAt(await this.cache.getKey(url, () => this.downloadKey(url)), validAt);
  }

  private async downloadKey(url: string): Promise<CertifiedKey | VerificationFailure> {
    const pem = await downloadText(this.options, 'PayPal', url, { notFoundStatuses: [400, 404] });
    if (pem === undefined) return createSignatureFailure('its certificate is unknown to PayPal');
    const [leaf, ...intermediates] = parseCertificates(pem);
    if (!/^CN=.*\.paypal\.com$/m.test(leaf.subject))
      return createSignatureFailure("its certificate is not in PayPal's name");

    nodeRoots ??= rootCertificates.map((root) => new X509Certificate(root));
    const chain = buildChain(
      leaf,
      [...intermediates, new X509Certificate(PAYPAL_INTERMEDIATE_CERTIFICATE)],
      [...nodeRoots, ...(this.options.caCertificates ?? []).flatMap(parseCertificates)],
    );
    if (chain) return toCertifiedKey(leaf, chain);
    const issuer = leaf.issuer.replaceAll('\n', ', ');
    throw new Error(
      `PayPal's certificate has no chain to a trusted root: add its issuer (${issuer}) to caCertificates`,
    );
  }
}
