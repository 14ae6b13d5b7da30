import { Inject, Injectable } from '@nestjs/common';
import { packFields, unpackFields } from '../common/byte-fields.js';
import { computeDigest } from '../common/index-keys.js';
import { getErrorMessage } from '../common/text.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { skipCorrupt } from '../errors/encryption.errors.js';
import { NO_CONTENT, type Content } from '../events/content.js';
import { getKeyId, Keyring } from './keyring.js';

/** Starts every encrypted string, followed by the key id. Neither JSON nor an error text of this module starts with it. */
const PREFIX = '$aes256gcm$';
const ENCRYPTED_TEXT = /^\$aes256gcm\$[0-9a-f]{12}\$([\w-]+)$/;

export const isEncryptedText = (text: string | null | undefined): text is string =>
  typeof text === 'string' && ENCRYPTED_TEXT.test(text);

export const containsCiphertext = (text: string): boolean => text.includes(PREFIX);

/** Encrypts stored values if `encryption` is set, and otherwise returns them unchanged. Plaintext is always readable. */
@Injectable()
export class CipherService {
  readonly isEnabled: boolean;
  private readonly keyring: Keyring;
  /** Starts each string that the first key encrypted. It is also the whole `envelope` of encrypted content. */
  readonly marker: string;

  constructor(@Inject(SETTINGS) { encryption }: Pick<Settings, 'encryption'>) {
    this.keyring = new Keyring(encryption?.keys ?? []);
    this.isEnabled = encryption !== undefined;
    this.marker = PREFIX + this.keyring.keyIds[0];
  }

  /** Whether the stored string `text` is null, or is encrypted with the first key. */
  isCurrent(text: string | null): boolean {
    return text === null || text.startsWith(this.marker);
  }

  isCurrentBytes(ciphertext: Buffer): boolean {
    return getKeyId(ciphertext) === this.keyring.keyIds[0];
  }

  encryptBytes(plaintext: Buffer, context: string): Buffer {
    return this.isEnabled ? this.keyring.encrypt(plaintext, context) : plaintext;
  }

  /** Bytes have no marker, so the caller must know that `ciphertext` is encrypted. */
  decryptBytes(ciphertext: Buffer, context: string): Buffer {
    return this.keyring.decrypt(ciphertext, context);
  }

  encryptText(text: string, context: string): string {
    if (!this.isEnabled) return text;
    return `${this.marker}$${this.keyring.encrypt(Buffer.from(text), context).toString('base64url')}`;
  }

  /** Throws `MissingKeyError` or `DecryptionError`. */
  decryptText(text: string, context: string): string {
    const encoded = ENCRYPTED_TEXT.exec(text)?.[1];
    return encoded ? this.keyring.decrypt(Buffer.from(encoded, 'base64url'), context).toString() : text;
  }

  /** Returns the reason instead of throwing, so that one unreadable value does not fail a listing. */
  decryptTextForDisplay(text: string, context: string): string {
    try {
      return this.decryptText(text, context);
    } catch (error) {
      return getErrorMessage(error);
    }
  }

  /** Encrypts all three parts into `body`, with one cipher operation. */
  encryptContent(content: Content, context: string): Content {
    const { envelope, payload, body } = content;
    if (!this.isEnabled) return { envelope, payload, body };
    const ciphertext = this.keyring.encrypt(packFields([envelope, payload, body]), context);
    return { envelope: this.marker, payload: null, body: ciphertext };
  }

  /** Throws `MissingKeyError` or `DecryptionError`. */
  decryptContent(stored: Content, context: string): Content {
    if (!stored.envelope?.startsWith(PREFIX)) {
      return { envelope: stored.envelope, payload: stored.payload, body: stored.body };
    }
    const [envelope, payload, body] = unpackFields(this.keyring.decrypt(stored.body ?? Buffer.alloc(0), context), 3);
    return { envelope: envelope?.toString() ?? null, payload: payload?.toString() ?? null, body: body ?? null };
  }

  /** Like `decryptContent`, but returns `NO_CONTENT` for a corrupt ciphertext. */
  decryptIntactContent(stored: Content, context: string): Content {
    return skipCorrupt(() => this.decryptContent(stored, context)) ?? NO_CONTENT;
  }

  /** Returns the digest under which a search key is stored. */
  digestSearchKey(searchKey: string): string {
    return this.isEnabled ? this.keyring.computeDigest(searchKey) : computeDigest(searchKey);
  }

  /** Returns every digest under which a search key may have been stored. */
  listSearchDigests(searchKey: string): string[] {
    const { keyring } = this;
    return [computeDigest(searchKey), ...keyring.keyIds.map((_, index) => keyring.computeDigest(searchKey, index))];
  }
}
