const LENGTH_BYTES = 4;
const NULL_LENGTH = -1;

/** Serializes `fields` as a table of their lengths, followed by their bytes. */
export function packFields(fields: readonly (string | Buffer | null)[]): Buffer {
  const values = fields.map((field) => (typeof field === 'string' ? Buffer.from(field) : field));
  const lengths = Buffer.allocUnsafe(fields.length * LENGTH_BYTES);
  values.forEach((value, index) => lengths.writeInt32BE(value?.length ?? NULL_LENGTH, index * LENGTH_BYTES));
  return Buffer.concat([lengths, ...values.filter((value) => value !== null)]);
}

/** The inverse of `packFields`. The results share the memory of `packed`. */
export function unpackFields(packed: Buffer, fieldCount: number): (Buffer | null)[] {
  let offset = fieldCount * LENGTH_BYTES;
  return Array.from({ length: fieldCount }, (_, index) => {
    const length = packed.readInt32BE(index * LENGTH_BYTES);
    return length === NULL_LENGTH ? null : packed.subarray(offset, (offset += length));
  });
}

/** Splits `bytes` into `count` consecutive parts of nearly equal size. */
export function splitBytes(bytes: Buffer, count: number): Buffer[] {
  const size = Math.ceil(bytes.length / count);
  return Array.from({ length: count }, (_, index) => bytes.subarray(index * size, (index + 1) * size));
}
