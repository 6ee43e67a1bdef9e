// Transcribes speech with Whisper.
//
//   node examples/transcribe.mjs [AUDIO] [--language en] [--model URL_OR_PATH]
//
// `--model` is any export with the file layout of Xenova/whisper-tiny. The default clip was synthesized by eSpeak NG.
import fs from "node:fs/promises";
import { parseArgs } from "node:util";
import { loadAudio, logMel, OnnxModel, Tensor } from "tensorspan";
import { loadTokenizer } from "tensorspan/llm";

const SAMPLE_RATE = 16_000;
const WINDOW_SAMPLE_COUNT = 30 * SAMPLE_RATE;

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    language: { type: "string", default: "en" },
    model: { type: "string", default: "https://huggingface.co/Xenova/whisper-tiny/resolve/main" },
  },
});

/** Reads the JSON file at `location`, a URL or a path. */
async function readJson(location) {
  if (!/^https?:/.test(location)) return JSON.parse(await fs.readFile(location, "utf8"));
  const response = await fetch(location);
  if (!response.ok) throw new Error(`cannot fetch ${location}: HTTP status ${response.status}`);
  return response.json();
}

const compileModel = async (name) => (await OnnxModel.open(`${values.model}/onnx/${name}.onnx`)).compile();

const [{ samples, info }, encoder, decoder, config, tokenizer] = await Promise.all([
  loadAudio(positionals[0] ?? new URL("speech.mp3", import.meta.url), { sampleRate: SAMPLE_RATE, channels: 1 }),
  compileModel("encoder_model"),
  compileModel("decoder_model_merged"),
  readJson(`${values.model}/generation_config.json`),
  loadTokenizer(`${values.model}/tokenizer.json`),
]);

const languageId = config.lang_to_id[`<|${values.language}|>`];
if (languageId === undefined) {
  const languages = Object.keys(config.lang_to_id).map((token) => token.slice(2, -2));
  throw new Error(`--language must be one of ${languages.join(", ")}; got "${values.language}"`);
}
const promptIds = [
  config.decoder_start_token_id,
  languageId,
  config.task_to_id.transcribe,
  config.no_timestamps_token_id,
];

/** Selects the next token greedily, excluding `suppressedIds` and the special tokens that follow `eos_token_id`. */
function selectToken(logits, suppressedIds) {
  const scores = logits.slice(0, -1, [0, config.eos_token_id + 1]).data.slice();
  for (const tokenId of suppressedIds) scores[tokenId] = -Infinity;
  return scores.reduce((bestIndex, score, index) => (score > scores[bestIndex] ? index : bestIndex), 0);
}

/** Returns the token ids for `window`, at most 30 s of audio. `session` holds the KV cache and must be empty. */
async function transcribeWindow(window, session) {
  const features = await logMel(window);
  const { last_hidden_state } = await encoder.run({ input_features: features.reshape([1, ...features.shape]) });
  const tokenIds = [];
  while (promptIds.length + tokenIds.length < config.max_length) {
    const isFirstStep = tokenIds.length === 0;
    const input_ids = Tensor.from([isFirstStep ? promptIds : tokenIds.slice(-1)], undefined, { dtype: "int64" });
    const { logits } = await session.step({ input_ids, encoder_hidden_states: last_hidden_state }, { logits: "last" });
    const tokenId = selectToken(logits, [
      ...config.suppress_tokens,
      ...(isFirstStep ? config.begin_suppress_tokens : []),
    ]);
    if (tokenId === config.eos_token_id) break;
    tokenIds.push(tokenId);
  }
  return tokenIds;
}

const session = decoder.session();
for (let start = 0; start < info.frames; start += WINDOW_SAMPLE_COUNT) {
  const window = samples.slice([start, start + WINDOW_SAMPLE_COUNT]);
  console.log(tokenizer.decode(await transcribeWindow(window, session)).trim());
  session.reset();
}
for (const handle of [session, decoder, encoder]) handle.dispose();
