// Encoding and decoding against llama.cpp and Hugging Face's tokenizers, and the ways to load a tokenizer.
import assert from "node:assert/strict";
import { test } from "node:test";
import { peekGguf } from "tensorspan/checkpoint";
import { loadTokenizer } from "tensorspan/llm";
import { withPage } from "../support/browser.mjs";
import { encodeGguf, encodeSplitGguf } from "./support/gguf-writer.mjs";
import { TOKENIZER_CASES as CASES, getTokenizerPath, readTokenizerFile } from "./support/tokenizer-fixtures.mjs";
import { CONTROL_IDS, createTokenizerMetadata, VOCABULARY_SIZE } from "./support/vocabulary.mjs";

function assertEncodings(tokenizer, expectedIds, addSpecialTokens = true) {
  for (const [index, expected] of expectedIds.entries()) {
    const text = CASES.texts[index];
    assert.deepEqual(
      [...tokenizer.encode(text, { addSpecialTokens, parseSpecialTokens: true })],
      expected,
      JSON.stringify(text),
    );
  }
}

const loadMetadata = (metadata) => loadTokenizer(encodeGguf({ metadata, tensors: [] }));
const loadModifiedJson = (override) =>
  loadTokenizer(Buffer.from(JSON.stringify({ ...JSON.parse(readTokenizerFile("llama2.json")), ...override })));

for (const [name, expectedIds] of Object.entries(CASES.gguf)) {
  test(`${name} encodes as llama.cpp does`, async () => {
    // llama-tokenize adds special tokens only if the model has BOS, which T5 does not.
    assertEncodings(await loadTokenizer(getTokenizerPath(name)), expectedIds, name !== "t5.gguf");
  });
}

for (const [name, expectedIds] of Object.entries(CASES.preTokenizers)) {
  test(`the pre-tokenizer ${name} splits as in llama.cpp`, async () => {
    const { metadata } = await peekGguf(getTokenizerPath("gpt2.gguf"));
    assertEncodings(await loadMetadata({ ...Object.fromEntries(metadata), "tokenizer.ggml.pre": name }), expectedIds);
  });
}

for (const [name, { ids, decoded }] of Object.entries(CASES.json)) {
  test(`${name} encodes and decodes as Hugging Face's tokenizers does`, async () => {
    const tokenizer = await loadTokenizer(getTokenizerPath(name));
    assertEncodings(tokenizer, ids);
    assert.deepEqual(
      ids.map((tokenIds) => tokenizer.decode(tokenIds, { skipSpecialTokens: true })),
      // An added token keeps its spelling, which the reference normalizes.
      decoded.map((text) => text.replace("zurich", "ZÜRICH")),
    );
  });
}

/** Returns the vocabulary files that have the tokens of the tokenizer.json `name`, with a BOM and CRLF. */
function createVocabularyFiles(name, config) {
  const { model, added_tokens: addedTokens } = JSON.parse(readTokenizerFile(name));
  const joinLines = (lines) => `\uFEFF${lines.join("\r\n")}\r\n`;
  const spellings = Object.keys(model.vocab).sort((a, b) => model.vocab[a] - model.vocab[b]);
  const files = model.merges
    ? {
        "vocab.json": JSON.stringify(model.vocab),
        "merges.txt": joinLines(["#version: 0.2", ...model.merges.map((pair) => pair.join(" "))]),
      }
    : { "vocab.txt": joinLines(spellings) };
  const decoder = Object.fromEntries(addedTokens.map(({ id, ...token }) => [id, token]));
  files["tokenizer_config.json"] = JSON.stringify({ added_tokens_decoder: decoder, ...config });
  return Object.entries(files).map(([fileName, text]) => new File([text], fileName));
}

test("vocab.json with merges.txt, and vocab.txt, encode as their tokenizer.json does", async () => {
  const configs = {
    "roberta.json": { tokenizer_class: "RobertaTokenizerFast", add_prefix_space: true },
    "bert.json": { unk_token: "<unk>", cls_token: "<s>", sep_token: { content: "</s>" } },
  };
  for (const [name, config] of Object.entries(configs)) {
    assertEncodings(await loadTokenizer(createVocabularyFiles(name, config)), CASES.json[name].ids);
  }
});

test("vocabulary files of an unknown class, without merges or with corrupt content are rejected", async () => {
  const [vocabulary, merges, config] = createVocabularyFiles("roberta.json", { tokenizer_class: "CLIPTokenizer" });
  await assert.rejects(loadTokenizer([vocabulary, merges, config]), { code: "Unsupported", message: /CLIPTokenizer/ });
  await assert.rejects(loadTokenizer([vocabulary]), { code: "MissingSibling", message: /merges\.txt/ });
  await assert.rejects(loadTokenizer([vocabulary, new File(["a"], "merges.txt")]), { message: /merges\.txt: merge 0/ });
  await assert.rejects(loadTokenizer([new File(["{"], "vocab.json"), merges]), { code: "CorruptFile" });
});

test("a token's bytes keep a leading space and an incomplete UTF-8 sequence", async () => {
  const tokenizer = await loadMetadata(createTokenizerMetadata([" a", [0xe4, 0xb8]]));
  assert.deepEqual([...tokenizer.getTokenBytes(VOCABULARY_SIZE)], [0x20, 0x61]);
  assert.deepEqual([...tokenizer.getTokenBytes(VOCABULARY_SIZE + 1)], [0xe4, 0xb8]);
  assert.throws(() => tokenizer.getTokenBytes(VOCABULARY_SIZE + 2), { code: "InvalidArgument" });
});

test("each normalizer and split behavior matches Hugging Face's tokenizers", async () => {
  for (const { override, text, ids } of CASES.components) {
    assert.deepEqual([...(await loadModifiedJson(override)).encode(text)], ids, JSON.stringify(override));
  }
});

test("special tokens are added by default, and parsed only on request", async () => {
  const tokenizer = await loadMetadata(createTokenizerMetadata());
  const { "<s>": bos, "</s>": eos } = CONTROL_IDS;
  assert.deepEqual([tokenizer.vocabularySize, tokenizer.bosTokenId, tokenizer.eosTokenId], [VOCABULARY_SIZE, bos, eos]);
  assert.deepEqual([...tokenizer.encode("</s>")], [bos, ...Buffer.from("</s>")]);
  assert.deepEqual([...tokenizer.encode("</s>", { addSpecialTokens: false, parseSpecialTokens: true })], [eos]);
  assert.equal(tokenizer.findToken("</s>"), eos);
  assert.equal(tokenizer.decode(BigInt64Array.of(BigInt(bos), 97n, 0xf0n)), "<s>a\uFFFD");
  assert.equal(tokenizer.decode(tokenizer.encode("\uFEFFa\uD800"), { skipSpecialTokens: true }), "\uFEFFa\uFFFD");
});

test("a megabyte without spaces round-trips", async () => {
  for (const name of ["gpt2.gguf", "llama.gguf"]) {
    const tokenizer = await loadTokenizer(getTokenizerPath(name));
    for (const text of ["thetoken".repeat(1 << 17), " ".repeat(1 << 20)]) {
      assert.ok(tokenizer.decode(tokenizer.encode(text), { skipSpecialTokens: true }) === text, name);
    }
  }
});

test("a URL that ends with a slash loads tokenizer.json and the files beside it", async () => {
  const files = {
    "tokenizer.json": `\uFEFF${readTokenizerFile("llama3.json")}`,
    "tokenizer_config.json": JSON.stringify({ eos_token: { content: "</s>" }, chat_template: "config" }),
    "generation_config.json": "<!DOCTYPE html><title>A development server's fallback page</title>",
  };
  const fetch = async (url) => {
    const body = files[new URL(url).pathname.replace("/model/", "")];
    return new Response(body, { status: body ? 200 : 404 });
  };
  const tokenizer = await loadTokenizer("https://example.com/model/?revision=1", { fetch });
  assert.deepEqual([tokenizer.eosTokenId, tokenizer.chatTemplate], [2, "config"]);
  files["chat_template.jinja"] = "file";
  assert.equal((await loadTokenizer("https://example.com/model/", { fetch })).chatTemplate, "file");
});

test("a list of files selects tokenizer.json, or the first part of a split GGUF", async () => {
  const toFiles = (entries) => Object.entries(entries).map(([name, content]) => new File([content], name));
  const parts = encodeSplitGguf({ metadata: createTokenizerMetadata(), tensors: [] }, 2);
  assert.equal((await loadTokenizer(toFiles(parts))).vocabularySize, VOCABULARY_SIZE);
  const files = toFiles({ ...parts, "tokenizer.json": readTokenizerFile("bert.json") });
  assertEncodings(await loadTokenizer(files), CASES.json["bert.json"].ids);
});

test("unsupported and corrupt files are rejected with their cause", async () => {
  const metadata = createTokenizerMetadata();
  for (const [override, code, message] of [
    [{ "tokenizer.ggml.pre": "future" }, "Unsupported", /pre-tokenizer "future"/],
    [{ "tokenizer.ggml.model": "rwkv" }, "Unsupported", /model "rwkv"/],
    [{ "tokenizer.ggml.model": "none" }, "InvalidArgument", /no tokenizer/],
    [{ "tokenizer.ggml.tokens": 3 }, "CorruptFile", /tokenizer.ggml.tokens/],
    [{ "tokenizer.ggml.token_type": [1] }, "CorruptFile", /token_type/],
    [{ "tokenizer.ggml.merges": ["ab"] }, "CorruptFile", /merge 0/],
    [{ "tokenizer.ggml.bos_token_id": 9999 }, "CorruptFile", /bos_token_id/],
  ]) {
    await assert.rejects(loadMetadata({ ...metadata, ...override }), { code, message });
  }
  await assert.rejects(loadModifiedJson({ normalizer: { type: "Nmt" } }), { code: "Unsupported", message: /Nmt/ });
  const lookbehind = { type: "Split", pattern: { Regex: "(?<=a)b" } };
  await assert.rejects(loadModifiedJson({ pre_tokenizer: lookbehind }), { code: "Unsupported" });
  await assert.rejects(loadTokenizer(readTokenizerFile("bert.json").subarray(0, 999)), { code: "TruncatedFile" });
  await assert.rejects(loadTokenizer(Buffer.from("<html>")), { code: "WrongFormat", message: /HTML/ });
});

test("a normalizer that expands text exponentially is stopped", async () => {
  const normalizers = Array(30).fill({ type: "Replace", pattern: { String: "a" }, content: "aaaa" });
  const tokenizer = await loadModifiedJson({ normalizer: { type: "Sequence", normalizers } });
  assert.throws(() => tokenizer.encode("a"), { code: "LimitExceeded" });
});

test("invalid arguments are rejected", async () => {
  const tokenizer = await loadMetadata(createTokenizerMetadata());
  for (const call of [
    () => tokenizer.encode(),
    () => tokenizer.encode(["a"]),
    () => tokenizer.encode("a", { add_special_tokens: false }),
    () => tokenizer.encode("a", { addSpecialTokens: "no" }),
    () => tokenizer.decode("a"),
    () => tokenizer.decode([-1]),
    () => tokenizer.decode([1.5]),
    () => tokenizer.decode([VOCABULARY_SIZE]),
  ]) {
    assert.throws(call, { name: "TensorspanError", code: "InvalidArgument" }, String(call));
  }
});

test("a page loads a tokenizer from a relative URL", () =>
  withPage({}, async (page) => {
    const ids = await page.evaluate(async (text) => {
      const { loadTokenizer } = await import("tensorspan");
      return [...(await loadTokenizer("/tests/llm/fixtures/tokenizers/llama3.json")).encode(text)];
    }, CASES.texts[4]);
    assert.deepEqual(ids, CASES.json["llama3.json"].ids[4]);
  }));
