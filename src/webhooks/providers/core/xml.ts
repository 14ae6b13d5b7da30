import { createRequire } from 'node:module';
import { getCallSites } from 'node:util';
import type * as Sax from 'sax';
import { isRecord, toSignedText } from './fields.js';

interface XmlElement {
  name: string;
  attributes: Record<string, string>;
  text: string;
  children: [name: string, value: unknown][];
}

let sax: typeof Sax | undefined;

/** Loads the parser on first use. The call site replaces `import.meta.url`, which the CommonJS build does not have. */
export function loadXmlParser(): typeof Sax {
  return (sax ??= createRequire(getCallSites(1)[0]?.scriptName ?? '')('sax') as typeof Sax);
}

const toCamelCase = (name: string): string =>
  name.replace(/[-_]([a-z\d])/g, (_match, first: string) => first.toUpperCase());
const toKebabCase = (name: string): string => name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);

function convertElement({ attributes, text, children }: XmlElement): unknown {
  if (attributes.nil === 'true') return null;
  if (attributes.type === 'array') return children.map(([, value]) => value);
  if (attributes.type === 'boolean') return text.trim() === 'true';
  if (attributes.type === 'integer' && Number.isSafeInteger(Number.parseInt(text))) return Number.parseInt(text);
  if (children.length === 0) return text;
  const groups = Map.groupBy(children, ([name]) => name);
  return Object.fromEntries(
    groups.entries().map(([name, group]) => [name, group.length > 1 ? group.map(([, value]) => value) : group[0]?.[1]]),
  );
}

/** Converts XML whose `type` and `nil` attributes give the data types, as Rails writes it, to JSON with camel-case names. */
export function parseXml(xml: string): Record<string, unknown> {
  const document: XmlElement = { name: '', attributes: {}, text: '', children: [] };
  const openElements = [document];
  const getCurrentElement = (): XmlElement => openElements.at(-1) ?? document;
  const parser = loadXmlParser().parser(true, { strictEntities: true });
  parser.onerror = (error) => {
    throw error;
  };
  parser.onopentag = ({ name, attributes }) => void openElements.push({ name, attributes, text: '', children: [] });
  parser.ontext = parser.oncdata = (text) => void (getCurrentElement().text += text);
  parser.onclosetag = () => {
    const element = openElements.pop() ?? document;
    getCurrentElement().children.push([toCamelCase(element.name), convertElement(element)]);
  };
  parser.write(xml).close();
  return Object.fromEntries(document.children);
}

/** The inverse of `parseXml`, for sample requests. */
export function buildXml(name: string, value: unknown): string {
  const buildElement = (attributes: string, content: string): string =>
    `<${toKebabCase(name)}${attributes}>${content}</${toKebabCase(name)}>`;
  if (value === null || value === undefined) return buildElement(' nil="true"', '');
  if (Array.isArray(value)) return buildElement(' type="array"', value.map((item) => buildXml('item', item)).join(''));
  if (isRecord(value))
    return buildElement(
      '',
      Object.entries(value)
        .map(([key, item]) => buildXml(key, item))
        .join(''),
    );
  const type = typeof value === 'boolean' ? ' type="boolean"' : Number.isInteger(value) ? ' type="integer"' : '';
  return buildElement(
    type,
    toSignedText(value).replace(/[&<>\r]/g, (character) => `&#${character.charCodeAt(0)};`),
  );
}
