import type { Scheme } from './body-hmac.js';
import { withHeaders } from './outgoing.js';
import {
  formatTimestamp,
  hmacOf,
  getListedValues,
  malformed,
  matchAny,
  missing,
  parseTimestamp,
  type TimestampUnit,
} from './signatures.js';

export interface ListedHmac {
  /** In lower case. */
  header: string;
  /** The separator of the header's entries. */
  separator: string;
  timeName: string;
  signatureName: string;
  /** The separator of the timestamp and the body in the signed content. */
  joiner: string;
  /** Default: seconds. */
  unit?: TimestampUnit;
}

/** The header format `t=<time>,v1=<hmac>`, whose HMAC covers `<time>.<body>`. */
export const V1_HEADER_FORMAT = { separator: ',', timeName: 't', signatureName: 'v1', joiner: '.' };

/** Creates a scheme with one header that lists a timestamp and one or more hex HMACs, such as `t=1,v1=a,v1=b`. */
export function listedHmac({ header, separator, timeName, signatureName, joiner, unit }: ListedHmac): Scheme {
  return {
    signatureHeaders: [header],
    verify({ headers, body }, secret) {
      const headerValue = headers[header];
      if (!headerValue) return missing(`the ${header} header`);
      const [time = ''] = getListedValues(headerValue, timeName, separator);
      const signedAt = parseTimestamp(time, unit);
      if (signedAt === undefined) return malformed(`the ${header} header`);
      return matchAny(
        getListedValues(headerValue, signatureName, separator),
        hmacOf(secret, [time + joiner, body]),
        signedAt,
      );
    },
    sign(request, secret, sentAt) {
      const time = formatTimestamp(sentAt, unit);
      const signature = hmacOf(secret, [time + joiner, request.body]);
      return withHeaders(request, { [header]: `${timeName}=${time}${separator}${signatureName}=${signature}` });
    },
  };
}
