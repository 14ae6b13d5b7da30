import { createPublicKey, generateKeyPairSync, sign } from 'node:crypto';
import { jest } from '@jest/globals';

export interface TestCertificate {
  name: string;
  privateKey: string;
  pem: string;
  base64: string;
}

function encodeDer(tag: number, ...parts: (Buffer | string)[]) {
  const content = Buffer.concat(parts.map((part) => Buffer.from(part)));
  const { length } = content;
  const size = length < 128 ? [length] : length < 256 ? [0x81, length] : [0x82, length >> 8, length & 255];
  return Buffer.concat([Buffer.from([tag, ...size]), content]);
}

const encodeSequence = (...parts: Buffer[]) => encodeDer(0x30, ...parts);
const encodeOid = (hex: string) => encodeDer(6, Buffer.from(hex, 'hex'));
const encodeName = (name: string) =>
  encodeSequence(encodeDer(0x31, encodeSequence(encodeOid('550403'), encodeDer(0x0c, name))));

const generateEcKey = () =>
  generateKeyPairSync('ec', { namedCurve: 'P-256' }).privateKey.export({ format: 'pem', type: 'pkcs8' }).toString();

/** Node can read certificates but not issue them. Without `issuer` it is self-signed. `extensionOid` is DER in hex. */
export function issueCertificate({
  name = 'Test',
  privateKey = generateEcKey(),
  issuer = { name, privateKey },
  isCa = false,
  extensionOid = '2a0304',
  until = '491231000000Z',
}): TestCertificate {
  const isRsa = createPublicKey(issuer.privateKey).asymmetricKeyType === 'rsa';
  const algorithm = isRsa
    ? encodeSequence(encodeOid('2a864886f70d01010b'), encodeDer(5))
    : encodeSequence(encodeOid('2a8648ce3d040302'));
  const basicConstraints = isCa ? encodeSequence(encodeDer(1, Buffer.from([255]))) : encodeSequence();
  const extensions = encodeSequence(
    encodeSequence(encodeOid('551d13'), encodeDer(4, basicConstraints)),
    encodeSequence(encodeOid(extensionOid), encodeDer(4, encodeDer(5))),
  );
  const signedPart = encodeSequence(
    encodeDer(0xa0, encodeDer(2, '\x02')),
    encodeDer(2, '1'),
    algorithm,
    encodeName(issuer.name),
    encodeSequence(encodeDer(0x17, '200101000000Z'), encodeDer(0x17, until)),
    encodeName(name),
    createPublicKey(privateKey).export({ format: 'der', type: 'spki' }),
    encodeDer(0xa3, extensions),
  );
  const signature = encodeDer(3, '\0', sign('sha256', signedPart, issuer.privateKey));
  const base64 = encodeSequence(signedPart, algorithm, signature).toString('base64');
  const pem = `-----BEGIN CERTIFICATE-----\n${base64.replace(/.{64}(?!$)/g, '$&\n')}\n-----END CERTIFICATE-----\n`;
  return { name, privateKey, pem, base64 };
}

/** Signs a JWT without the code under test. */
export function createJwt(header: object, claims: object, key: string) {
  const signedText = [header, claims].map((part) => Buffer.from(JSON.stringify(part)).toString('base64url')).join('.');
  const signature = sign('sha256', Buffer.from(signedText), { key, dsaEncoding: 'ieee-p1363' });
  return `${signedText}.${signature.toString('base64url')}`;
}

/** Stops `performance.now()` at `ms` after its current value, until mocks are restored. */
export function advanceMonotonicClock(ms: number) {
  const now = performance.now() + ms + 1;
  jest.spyOn(performance, 'now').mockReturnValue(now);
}
