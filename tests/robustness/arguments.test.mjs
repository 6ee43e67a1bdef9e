// Every public call, with each argument and each option replaced in turn by values of an invalid type.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import * as api from "tensorspan";
import { readFixture as readAudioFixture } from "../audio/support.mjs";
import { fixture } from "../checkpoint/support.mjs";
import { readFixture as readImageFixture } from "../image/support.mjs";
import { encodeScriptedModel } from "../llm/support/bigram-model.mjs";
import { encodePlainDecoder } from "../onnx/decoders.mjs";
import { createResidualNetwork } from "../onnx/models.mjs";
import { FfmpegWorkspace, getPatternInput } from "../video/ffmpeg.mjs";

const { Metadata, OnnxModel, Tensor, VideoReader, VideoWriter } = api;

const workspace = new FfmpegWorkspace();
// The invalid value "text" is a valid output path, so the tests run in a temporary directory.
process.chdir(workspace.directory);
process.env.XDG_CACHE_HOME = workspace.directory;
after(() => workspace.remove());
workspace.runFfmpeg(`${getPatternInput({ frames: 2 })} -preset ultrafast clip.mp4`);

const INVALID_VALUES = [null, undefined, 1.5, "text", true, 2n, {}, [], [null], () => {}];

const [safetensors, gguf, torch, npy] = ["dtypes.safetensors", "values.gguf", "training.pt", "plain.npy"].map(fixture);
const png = readImageFixture("rgba.png");
const wav = readAudioFixture("pcm_16.wav");
const mp4 = workspace.readFile("clip.mp4");
const onnx = createResidualNetwork(1, 2).file;
const languageModelFile = encodeScriptedModel(["a"]);
const createMatrix = () => Tensor.from([1, 2, 3, 4], [2, 2]);
const createImage = () => Tensor.zeros([4, 4, 3], { dtype: "uint8", axes: ["H", "W", "C"] });
const samples = new Float32Array(800);
const openContainer = async () =>
  (await api.openCheckpoint(await api.encodeSafetensors({ a: createMatrix() }))).tensors;
const openModel = () => OnnxModel.open(onnx);
const compileGraph = async () => (await openModel()).compile({ device: "cpu", threads: 1 });
const type = { dtype: "float32", shape: [2] };
const node = { opType: "Neg", inputs: ["x"], outputs: ["z"] };

/** Creates an options object whose space-separated `names` are `undefined`, plus the entries of `values`. */
const createOptions = (names, values) => ({
  ...Object.fromEntries(names.split(" ").map((name) => [name, undefined])),
  ...values,
});
const IO_OPTION_NAMES = "signal onProgress onRead onDownload headers fetch cache limits";
const RESIZE_OPTION_NAMES = "width height fit shortestEdge longestEdge filter resize crop background";
const openOptions = createOptions(`${IO_OPTION_NAMES} device budgetBytes sticky`);
const writeOptions = createOptions("metadata signal");
const abortOptions = createOptions("signal");

/** For each kind of object: its factory, and valid arguments for each of its methods. */
const CALLS = {
  tensorspan: [
    () => api,
    {
      openCheckpoint: [safetensors, openOptions],
      openSafetensors: [safetensors, {}],
      openGguf: [gguf, {}],
      openTorch: [torch, {}],
      loadCheckpoint: [npy, createOptions(`${IO_OPTION_NAMES} device`)],
      loadSafetensors: [safetensors, {}],
      loadGguf: [gguf, {}],
      loadTorch: [torch, {}],
      loadNpy: [npy, {}],
      peekGguf: [gguf, createOptions("checkpointBytes")],
      peekSafetensorsMetadata: [safetensors, {}],
      encodeSafetensors: [{ a: createMatrix() }, writeOptions],
      encodeGguf: [{ a: createMatrix() }, writeOptions],
      computeCheckpointSize: ["gguf", { a: createMatrix() }, writeOptions],
      encodeNpy: [createMatrix()],
      saveSafetensors: [{ a: createMatrix() }, "out", writeOptions],
      saveGguf: [{ a: createMatrix() }, "out", {}],
      saveNpy: [createMatrix(), "out", abortOptions],
      adapt: [await openContainer(), createOptions("rename compose drop")],
      recommendedLoadPlan: [await openContainer(), "cpu", createOptions("availableBytes")],
      recommendedLoadPolicy: [await openContainer(), "cpu", {}],
      listCachedFiles: [createOptions("cache")],
      deleteCachedFiles: ["https://example.com/model.gguf", createOptions("cache")],
      clearCache: [createOptions("cache")],
      loadLanguageModel: [languageModelFile, createOptions("contextLength kvCacheType maxMemoryBytes", { threads: 1 })],
      peekLanguageModel: [languageModelFile, createOptions("contextLength maxMemoryBytes", { threads: 1 })],
      loadTokenizer: [languageModelFile, {}],
      createOpenAiHandler: [
        await api.loadLanguageModel(languageModelFile, { threads: 1 }),
        createOptions("maxBodyBytes maxPendingRequests"),
      ],
      listModelFiles: [["model.gguf"]],
      loadText: [Buffer.from("{}"), createOptions(IO_OPTION_NAMES)],
      summarizeTensors: [await openContainer(), createOptions("config")],
      peekImage: [png, createOptions(`${IO_OPTION_NAMES} orientation`)],
      loadImage: [png, createOptions(`${IO_OPTION_NAMES} ${RESIZE_OPTION_NAMES} channels dtype draft`)],
      resizeImage: [createImage(), createOptions(`${RESIZE_OPTION_NAMES} channels dtype limits signal`, { width: 2 })],
      toModelInput: [createImage(), createOptions("config rescale mean std layout channelOrder dtype signal limits")],
      toModelInputs: [createImage(), {}],
      loadProcessorConfig: [Buffer.from("{}"), {}],
      encodeImage: [createImage(), createOptions("format quality")],
      saveImage: [createImage(), "out.png", createOptions("format quality signal")],
      deflateSize: ["words"],
      peekAudio: [wav, {}],
      loadAudio: [wav, createOptions(`${IO_OPTION_NAMES} sampleRate channels filter`)],
      resample: [samples, 2, 1, createOptions("channels filter limits signal")],
      logMel: [samples, createOptions("mels", { padTo: 0 })],
      encodeAudio: [samples, 8000],
      saveAudio: [samples, 8000, "out.wav", createOptions("format signal")],
      peekVideo: [mp4, createOptions(`${IO_OPTION_NAMES} trustCues`)],
      loadVideo: [mp4, createOptions("maxBytes")],
      tensorStats: [createMatrix()],
      tensorHistogram: [createMatrix(), createOptions("bins range")],
      compareTensors: [createMatrix(), createMatrix()],
      compareLogits: [Tensor.from([[1, 2]]), Tensor.from([[2, 1]]), [0]],
    },
  ],
  Tensor: [
    () => Tensor,
    {
      from: [[1, 2], [2], createOptions("dtype strides byteOffset axes semantic readOnly")],
      zeros: [[2], createOptions("dtype device axes semantic")],
      fromText: ["words"],
      fromPlanes: [
        { format: "NV12", colorSpace: undefined, width: 2, height: 2, data: new Uint8Array(6), planes: undefined },
      ],
      fromRequirements: [type, createOptions("sizes device")],
      fromMessage: [createMatrix().toMessage()],
    },
  ],
  tensor: [
    createImage,
    {
      hasPlane: ["y"],
      hasType: [type],
      reshape: [[48]],
      permute: [[2, 1, 0]],
      slice: [0, [0, 1]],
      bytes: [new Uint8Array(48)],
      payloadBytes: [new Uint8Array(48)],
      to: ["cpu", createOptions("force")],
      cast: ["float32", createOptions("into saturate")],
      toRgb: [createOptions("into")],
      lock: ["read"],
      read: [new Uint8Array(48)],
      write: [new Uint8Array(48)],
      setEvent: [Promise.resolve()],
    },
  ],
  blocks: [
    () => Tensor.from(new Uint8Array(34), [32], { dtype: "q8_0" }),
    { dequantize: ["float32", createOptions("into")] },
  ],
  container: [
    openContainer,
    {
      has: ["a"],
      entry: ["a"],
      isResident: ["a"],
      get: ["a", abortOptions],
      readSpans: ["a", [{ start: 0, count: 1 }], createOptions("order signal")],
      loadAll: [abortOptions],
      loadInto: [{ a: createMatrix() }, createOptions("strict signal")],
      prefetch: ["a", abortOptions],
      evict: ["a"],
      subset: [createOptions("prefix names predicate stripPrefix rename")],
    },
  ],
  Metadata: [() => Metadata, { from: [[["a", 1]]] }],
  metadata: [
    () => Metadata.from([["a", 1]]),
    { get: ["a"], typeOf: ["a"], lengthOf: ["a"], with: ["a", 2, "uint8"], without: ["a"] },
  ],
  VideoReader: [() => VideoReader, { open: [mp4, createOptions(RESIZE_OPTION_NAMES)] }],
  reader: [
    () => VideoReader.open(mp4),
    {
      framesAt: [[], createOptions("signal resize")],
      framesInRange: [2, 2, 1, {}],
      framesAtTimes: [[], {}],
      sampleFrames: [0, {}],
      batches: [1, createOptions("start stop step signal", { indices: [] })],
    },
  ],
  OnnxModel: [
    () => OnnxModel,
    {
      open: [onnx, createOptions(`${IO_OPTION_NAMES} externalDataThreshold`)],
      peek: [onnx, {}],
      create: [createOptions("opset name limits")],
      fromGraph: [await compileGraph(), {}],
    },
  ],
  model: [
    openModel,
    {
      node: ["y"],
      addInput: ["z", type],
      replaceInput: ["x", type],
      removeInput: ["x"],
      addOutput: ["x", type],
      replaceOutput: ["y", type],
      removeOutput: ["y"],
      addInitializer: ["z", createMatrix()],
      replaceInitializer: ["weight0", createMatrix()],
      removeInitializer: ["weight0"],
      addNode: [createOptions("name domain attributes", node)],
      replaceNode: ["y", createOptions("name domain attributes", { ...node, outputs: ["y"] })],
      removeNode: ["y"],
      rename: ["x", "z"],
      setOpset: ["", 18],
      setMetadata: ["a", "b"],
      extract: [createOptions("inputs customOps", { outputs: ["y"] })],
      inferShapes: [createOptions("customOps")],
      validate: [createOptions("customOps")],
      encode: [abortOptions],
      save: ["out.onnx", createOptions("signal externalData externalDataThreshold")],
      compile: [
        createOptions("device specs sampleInputs optimize specialize weights customOps limits signal", { threads: 1 }),
      ],
    },
  ],
  graph: [
    compileGraph,
    {
      run: [{ x: createMatrix() }, createOptions("signal outputDevice")],
      profile: [{ x: createMatrix() }],
      requirements: ["x"],
    },
  ],
  session: [
    async () => (await (await OnnxModel.open(encodePlainDecoder())).compile({ device: "cpu", threads: 1 })).session(),
    { step: [{ input_ids: Tensor.from([[1n]]) }, createOptions("signal outputDevice logits")], truncate: [0] },
  ],
};

/** Calls that fail for any arguments: Node has no GPU, and these options have no frame rate. */
const ALWAYS_FAILING_CALLS = {
  Tensor: [() => Tensor, { fromGpuBuffer: [{}, [1], {}], fromTexture: [{}, {}], fromImageSource: [{}, {}] }],
  tensor: [createImage, { copyToTexture: [{}, {}], plane: ["y"] }],
  graph: [compileGraph, { verify: [{ x: createMatrix() }, createOptions("tolerance")] }],
  VideoWriter: [
    () => VideoWriter,
    { open: ["out.mp4", createOptions("audio format codec signal", { width: 2, height: 2 })] },
  ],
};

function* generateInvalidArguments(args) {
  for (const [index, valid] of args.entries()) {
    const names = valid.constructor === Object ? Object.keys(valid) : [];
    for (const invalid of INVALID_VALUES) {
      const description = typeof invalid === "object" ? JSON.stringify(invalid) : String(invalid);
      yield [`argument ${index} = ${description}`, args.with(index, invalid)];
      for (const name of names) yield [`${name} = ${description}`, args.with(index, { ...valid, [name]: invalid })];
    }
  }
}

async function callMethod(createSubject, name, args) {
  const subject = await createSubject();
  const result = await subject[name](...args);
  if (result?.[Symbol.asyncIterator]) for await (const _ of result);
  // An edit is checked in full when the model is next used.
  if (result instanceof OnnxModel && !name.startsWith("remove")) result.inferShapes();
  for (const owner of [subject, result]) owner?.dispose?.();
}

for (const [table, alwaysFails] of [
  [CALLS, false],
  [ALWAYS_FAILING_CALLS, true],
]) {
  for (const [owner, [createSubject, calls]] of Object.entries(table)) {
    test(`invalid arguments to ${owner}'s ${alwaysFails ? "always failing " : ""}calls give typed errors`, async () => {
      const failures = [];
      for (const [name, args] of Object.entries(calls)) {
        if (!alwaysFails)
          await callMethod(createSubject, name, args).catch((error) =>
            failures.push(`${name}, with valid arguments: ${error}`),
          );
        for (const [change, invalid] of generateInvalidArguments(args)) {
          await callMethod(createSubject, name, invalid).catch((error) => {
            const isTyped = error instanceof api.TensorspanError && error.status !== "Internal";
            if (!isTyped) failures.push(`${name}, ${change}: ${error}`);
          });
        }
      }
      assert.equal(failures.join("\n"), "");
    });
  }
}

test("every function of the package is among the calls", () => {
  const functions = Object.entries(api).flatMap(([name, { length }]) =>
    /^[a-z]/.test(name) && length > 0 ? name : [],
  );
  assert.deepEqual(
    functions.filter((name) => !CALLS.tensorspan[1][name]),
    [],
  );
});

test("null or a number in place of the options is InvalidArgument", async () => {
  for (const [open, source] of [
    [api.openCheckpoint, gguf],
    [api.loadImage, png],
    [api.loadAudio, wav],
    [api.peekVideo, mp4],
    [OnnxModel.open, onnx],
  ]) {
    for (const options of [null, 224]) {
      await assert.rejects(open(source, options), { status: "InvalidArgument", message: /options must be an object/ });
    }
  }
});

test("metadata that contains itself, or nests beyond the maximum depth, is rejected", async () => {
  const list = [];
  const object = {};
  const map = new Map();
  list.push(list);
  object.inner = { object };
  map.set("own", map);
  const createNestedArray = (depth) => Array.from({ length: depth }).reduce((inner) => [inner], 1);
  for (const encode of [api.encodeSafetensors, api.encodeGguf]) {
    for (const value of [list, object, map]) {
      const expectedError = { status: "InvalidArgument", message: /"key" contains itself/ };
      await assert.rejects(encode({}, { metadata: { key: value } }), expectedError);
      assert.throws(() => Metadata.from().with("key", value), expectedError);
    }
    await assert.rejects(encode({}, { metadata: { key: createNestedArray(257) } }), { status: "ResourceExhausted" });
  }
  const written = await api.encodeGguf({}, { metadata: { key: createNestedArray(256) } });
  assert.deepEqual(
    (await api.openGguf(written, { limits: { nesting: 256 } })).metadata.get("key"),
    createNestedArray(256),
  );
});
