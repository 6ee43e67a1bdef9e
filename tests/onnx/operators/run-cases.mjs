// Runs cases of cases.jsonl. The package is passed in as `api`, so that this module works in Node and in a page.

/** The relative and absolute error that rounding may cause. Other dtypes are compared exactly. */
const ROUNDING_TOLERANCES = { float16: 2e-3, float32: 2e-5, float64: 1e-13 };

export const decodeBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));

export const createTensor = ({ Tensor }, { bytes, shape, dtype }) => Tensor.from(decodeBase64(bytes), shape, { dtype });

/** Returns the `specs` option for `inputs`. If `dynamic`, each dimension is a distinct symbol. */
export function createInputSpecs(inputs, dynamic = false) {
  const createSpec = (name, shape) => ({ shape: shape.map((size, axis) => (dynamic ? `${name}_${axis}` : size)) });
  return Object.fromEntries(inputs.map(({ name, shape }) => [name, createSpec(name, shape)]));
}

export function compileModel(model, inputs, { dynamic, ...options }) {
  return model.compile({ ...options, specs: createInputSpecs(inputs, dynamic) });
}

const formatType = ({ dtype, shape }) => `${dtype} [${shape}]`;

/** Returns a message unless two runs differ and have the expected moments. */
async function checkMoments(firstRun, secondRun, [expectedMean, expectedStdDev]) {
  const samples = (await firstRun.cast("float64")).data;
  const nextSamples = (await secondRun.cast("float64")).data;
  if (samples.every((sample, index) => sample === nextSamples[index])) return "is identical in two runs";
  const computeMean = (transform) => samples.reduce((sum, sample) => sum + transform(sample), 0) / samples.length;
  const mean = computeMean((sample) => sample);
  const stdDev = Math.sqrt(computeMean((sample) => (sample - expectedMean) ** 2));
  // For the thousands of samples in a case, this bound is over six standard errors.
  if (Math.hypot(mean - expectedMean, stdDev - expectedStdDev) < expectedStdDev / 10) return undefined;
  return `has mean ${mean} and standard deviation ${stdDev}, expected ${expectedMean} and ${expectedStdDev}`;
}

/** Returns a message for the first element of `actual` that differs from `expected`, if there is one. */
async function checkElements(actual, expected, tolerance = 0) {
  const rounding = ROUNDING_TOLERANCES[expected.dtype];
  const readElements = async (tensor) => (rounding ? await tensor.cast("float64") : tensor).data;
  const actualElements = await readElements(actual);
  const expectedElements = await readElements(expected);
  const isClose = (a, b) =>
    a === b ||
    Object.is(a, b) ||
    (rounding && Number.isFinite(b) && Math.abs(a - b) <= tolerance + rounding * (1 + Math.abs(b)));
  const index = expectedElements.findIndex((element, index) => !isClose(actualElements[index], element));
  return index < 0 ? undefined : `has ${actualElements[index]} at index ${index}, expected ${expectedElements[index]}`;
}

/** Compiles and runs `model`, and returns a message if it does not do what the case expects. */
export async function checkModel(api, model, { inputs, outputs, tolerance, stepCounts = {}, moments }, options) {
  const graph = await compileModel(model, inputs, options);
  try {
    const runGraph = () => graph.run(Object.fromEntries(inputs.map((input) => [input.name, createTensor(api, input)])));
    const results = await runGraph();
    for (const expected of outputs) {
      const actual = results[expected.name];
      if (formatType(actual) !== formatType(expected))
        return `${expected.name} is ${formatType(actual)}, expected ${formatType(expected)}`;
      const failure = moments
        ? await checkMoments(actual, (await runGraph())[expected.name], moments)
        : await checkElements(actual, createTensor(api, expected), tolerance);
      if (failure) return `${expected.name} ${failure}`;
    }
    const kinds = graph.explain().steps.map(({ kind }) => kind);
    const hasCount = ([family, count]) => kinds.filter((kind) => kind === family).length === count;
    if (options.dynamic || Object.entries(stepCounts).every(hasCount)) return undefined;
    return `the steps are ${kinds}, expected ${JSON.stringify(stepCounts)}`;
  } finally {
    graph.dispose();
  }
}

/** Returns a message for each of `cases` that fails when it is compiled with `options`. */
export async function collectFailures(api, cases, options) {
  const failures = [];
  for (const testCase of cases) {
    const { name, model, expectedError } = testCase;
    let failure;
    try {
      failure = await checkModel(api, await api.OnnxModel.open(decodeBase64(model)), testCase, options);
      if (expectedError) failure = `expected an error that matches /${expectedError}/, got none`;
    } catch (error) {
      if (!expectedError || !new RegExp(expectedError).test(error.message))
        failure = `${error.status}: ${error.message}`;
    }
    if (failure) failures.push(`${name}: ${failure}`);
  }
  return failures;
}
