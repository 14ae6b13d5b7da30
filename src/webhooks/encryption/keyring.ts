import {
  createCipheriv,
  createDecipheriv,
  createHmac,
  createSecretKey,
  hkdfSync,
  randomBytes,
  type KeyObject,
} from 'node:crypto';
import { DecryptionError, MissingKeyError } from '../errors/encryption.errors.js';

// A ciphertext is: key id | salt | nonce | encrypted bytes | tag. The AES key is derived from the key and the salt.
const ALGORITHM = 'aes-256-gcm';
const KEY_ID_BYTES = 6;
const SALT_BYTES = 12;
const HEADER_BYTES = KEY_ID_BYTES + SALT_BYTES;
const NONCE_BYTES = 12;
const TAG_BYTES = 16;
/** Random nonces are safe for 2^32 encryptions under one AES key (NIST SP 800-38D), so the salt changes well before. */
const ENCRYPTIONS_PER_SALT = 2 ** 28;
const NONCES_PER_POOL = 256;
const MAX_CACHED_SUBKEYS = 1024;

const deriveBytes = (key: Buffer, purpose: string, length: number, salt: Buffer | string = ''): Buffer =>
  Buffer.from(hkdfSync('sha256', key, salt, `nestjs-webhook-inbox ${purpose}`, length));

/** Returns the id of the key that encrypted `ciphertext`. */
export const getKeyId = (ciphertext: Buffer): string => ciphertext.toString('hex', 0, KEY_ID_BYTES);

/** AES-256-GCM and keyed digests under a list of keys. The first key encrypts. */
export class Keyring {
  /** In the order of the keys. An id reveals nothing about its key. */
  readonly keyIds: string[];
  private readonly keys: Buffer[];
  private readonly digestKeys: KeyObject[];
  private readonly subkeys = new Map<string, KeyObject>();
  private current?: { header: Buffer; subkey: KeyObject; useCount: number };
  private noncePool: Buffer = Buffer.alloc(0);

  constructor(encodedKeys: readonly string[]) {
    this.keys = encodedKeys.map((key) => Buffer.from(key, 'base64'));
    this.keyIds = this.keys.map((key) => deriveBytes(key, 'key id', KEY_ID_BYTES).toString('hex'));
    this.digestKeys = this.keys.map((key) => createSecretKey(deriveBytes(key, 'search key', 32)));
  }

  /** `context` is authenticated, and `decrypt` must be given the same. */
  encrypt(plaintext: Buffer, context: string): Buffer {
    if (!this.current || this.current.useCount++ >= ENCRYPTIONS_PER_SALT) {
      const header = Buffer.concat([Buffer.from(this.keyIds[0] as string, 'hex'), randomBytes(SALT_BYTES)]);
      this.current = { header, subkey: this.getSubkey(header), useCount: 1 };
    }
    const nonce = this.generateNonce();
    const cipher = createCipheriv(ALGORITHM, this.current.subkey, nonce).setAAD(Buffer.from(context));
    return Buffer.concat([this.current.header, nonce, cipher.update(plaintext), cipher.final(), cipher.getAuthTag()]);
  }

  /** Throws `MissingKeyError` or `DecryptionError`. */
  decrypt(ciphertext: Buffer, context: string): Buffer {
    const start = HEADER_BYTES + NONCE_BYTES;
    if (ciphertext.length < start + TAG_BYTES) throw new DecryptionError(new Error('the ciphertext is truncated'));
    const subkey = this.getSubkey(ciphertext.subarray(0, HEADER_BYTES));
    try {
      const nonce = ciphertext.subarray(HEADER_BYTES, start);
      const decipher = createDecipheriv(ALGORITHM, subkey, nonce, { authTagLength: TAG_BYTES });
      decipher.setAAD(Buffer.from(context)).setAuthTag(ciphertext.subarray(-TAG_BYTES));
      const plaintext = decipher.update(ciphertext.subarray(start, -TAG_BYTES));
      decipher.final();
      return plaintext;
    } catch (error) {
      throw new DecryptionError(error);
    }
  }

  /** Returns 132 bits of the HMAC of `text` under the key at `keyIndex`. */
  computeDigest(text: string, keyIndex = 0): string {
    return createHmac('sha256', this.digestKeys[keyIndex] as KeyObject)
      .update(text)
      .digest('base64url')
      .slice(0, 22);
  }

  /** One call of the random generator costs as much as encrypting an event, so nonces are generated in bulk. */
  private generateNonce(): Buffer {
    const pool = this.noncePool.length > 0 ? this.noncePool : randomBytes(NONCE_BYTES * NONCES_PER_POOL);
    this.noncePool = pool.subarray(NONCE_BYTES);
    return pool.subarray(0, NONCE_BYTES);
  }

  private getSubkey(header: Buffer): KeyObject {
    if (this.subkeys.size > MAX_CACHED_SUBKEYS) this.subkeys.clear();
    return this.subkeys.getOrInsertComputed(header.toString('latin1'), () => {
      const key = this.keys[this.keyIds.indexOf(getKeyId(header))];
      if (!key) throw new MissingKeyError(getKeyId(header));
      return createSecretKey(deriveBytes(key, 'encryption', 32, header.subarray(KEY_ID_BYTES)));
    });
  }
}
