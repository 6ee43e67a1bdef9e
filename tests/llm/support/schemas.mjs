// JSON Schemas that cover each supported keyword, an independent validator, and a model that samples widely.
import assert from "node:assert/strict";
import Ajv07 from "ajv";
import Ajv2020 from "ajv/dist/2020.js";
import addFormats from "ajv-formats";
import { encodeBigramModel } from "./bigram-model.mjs";
import { CHAT_TEMPLATE, CONTROL_IDS, createTokenizerMetadata, VOCABULARY_SIZE } from "./vocabulary.mjs";

const STRING = { type: "string" };
const INTEGER = { type: "integer" };
const FORMATS = ["date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uri", "uuid"];
const CONTROL_TOKEN_TYPE = 3;

/** Returns the schema of an object that requires all of `properties`. */
export const describeObject = (properties, rest) => ({
  type: "object",
  properties,
  required: Object.keys(properties),
  ...rest,
});

export const SCHEMAS = {
  anything: true,
  anyObject: { type: "object" },
  person: describeObject({
    name: STRING,
    age: { ...INTEGER, minimum: 0, maximum: 130 },
    tags: { type: "array", items: STRING },
  }),
  optional: { type: "object", properties: { a: INTEGER, b: { type: ["string", "null"] }, "c d": { type: "boolean" } } },
  keywordNames: describeObject({ not: INTEGER, $ref: STRING, title: { const: { description: [1] } } }),
  number: { type: "number" },
  openInterval: { type: "number", exclusiveMinimum: 0, exclusiveMaximum: 1 },
  negativeRange: { type: "number", minimum: -12.5, maximum: -0.25 },
  multiple: { ...INTEGER, multipleOf: 7, minimum: -100, maximum: 1000 },
  length: { ...STRING, minLength: 3, maxLength: 5 },
  pattern: { ...STRING, pattern: "^[A-Z]{2}-\\d{3}\\s.\\S$" },
  unanchoredPattern: { ...STRING, pattern: "a+b", maxLength: 6 },
  enumeration: { enum: ["red", 'a"b\n', "é😀", 1.5, null, [1], { a: 1 }] },
  boundedArray: { type: "array", items: { type: "boolean" }, minItems: 2, maxItems: 4, uniqueItems: false },
  tuple: { type: "array", prefixItems: [INTEGER, STRING], items: false, minItems: 1 },
  draft7Tuple: {
    $schema: "http://json-schema.org/draft-07/schema#",
    type: "array",
    items: [INTEGER],
    additionalItems: STRING,
  },
  record: { type: "object", propertyNames: STRING, additionalProperties: INTEGER, minProperties: 1, maxProperties: 2 },
  patternKeys: { type: "object", patternProperties: { "^x\\d$": INTEGER }, additionalProperties: false },
  union: { anyOf: [describeObject({ a: INTEGER }), { type: "array", items: { type: "null" } }, STRING] },
  intersection: { allOf: [describeObject({ a: INTEGER }), describeObject({ b: STRING, a: { minimum: 5 } })] },
  taggedUnion: {
    oneOf: [{ $ref: "#/$defs/cat" }, { $ref: "#/$defs/dog" }],
    $defs: {
      cat: describeObject({ kind: { const: "cat" } }),
      dog: describeObject({ kind: { const: "dog" }, age: INTEGER }),
    },
  },
  tree: describeObject({ value: INTEGER, children: { type: "array", items: { $ref: "#" }, maxItems: 1 } }),
  ...Object.fromEntries(FORMATS.map((format) => [format, { ...STRING, format }])),
};

const [ajv07, ajv2020] = [Ajv07, Ajv2020].map((Ajv) => addFormats(new Ajv({ strict: false, strictNumbers: true })));

/** Asserts that the JSON text `json` is valid for `schema`. */
export function assertValid(schema, json) {
  const ajv = schema.$schema ? ajv07 : ajv2020;
  assert.ok(ajv.validate(schema, JSON.parse(json)), `${json}: ${ajv.errorsText()}`);
}

/** Returns the metadata of a vocabulary whose `pieces` include the control tokens `markers`. */
export function createMarkerMetadata(pieces, markers, templateComment = "") {
  const types = createTokenizerMetadata(pieces)["tokenizer.ggml.token_type"];
  return {
    "tokenizer.ggml.token_type": types.map((type, id) =>
      markers.includes(pieces[id - VOCABULARY_SIZE]) ? CONTROL_TOKEN_TYPE : type,
    ),
    "tokenizer.chat_template": `{# ${templateComment} #}${CHAT_TEMPLATE}`,
  };
}

/**
 * Returns a GGUF that can sample every token and prefers those that end a value. Its control tokens include `markers`,
 * and its chat template contains `templateComment`.
 */
export function encodeRandomJsonModel(markers = [], templateComment = "") {
  const pieces = [...markers, '":', '",', '"}', "999", "e9", "\\n", "é", "😀", "</parameter>"];
  const logits = Array(VOCABULARY_SIZE + pieces.length)
    .fill(0)
    .fill(-3, 128, 256)
    .fill(2, VOCABULARY_SIZE);
  for (const character of '"]},@.:') logits[character.charCodeAt(0)] = 3;
  logits[CONTROL_IDS["<|im_end|>"]] = 2;
  return encodeBigramModel(pieces, () => logits, createMarkerMetadata(pieces, markers, templateComment));
}

/** The sampling options that leave the model's distribution unchanged. */
export const UNFILTERED = { temperature: 1, topK: 0, topP: 1, minP: 0, maxTokens: 400 };
