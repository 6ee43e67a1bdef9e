// Properties that hold on every device. Each check throws if a tensor differs from the reference implementation.
import { Tensor } from "tensorspan";
import {
  castValue,
  computeExactRgb,
  countElements,
  createRandom,
  createRandomImage,
  createReference,
  getValues,
  REFERENCE_DTYPES,
  remapReference,
} from "./reference.mjs";

function assertSameValues(actual, expected, context) {
  const actualValues = Array.from(actual, Number);
  const expectedValues = Array.from(expected, Number);
  const hasEqualLength = actualValues.length === expectedValues.length;
  const index = hasEqualLength
    ? actualValues.findIndex((value, i) => value !== expectedValues[i])
    : Math.min(actualValues.length, expectedValues.length);
  if (index >= 0)
    throw new Error(`${context}: expected ${expectedValues[index]} at index ${index}, got ${actualValues[index]}`);
}

const generateValues = (random, length, dtype) =>
  Array.from({ length }, () => castValue(castValue((random.nextInt(3201) - 1600) / 8, "int32", dtype), dtype, dtype));

function generateSliceRange(random, size) {
  const all = Array.from({ length: size }, (_, index) => index);
  if (size === 0 || random.nextInt(3) === 0) return { range: null, indices: all };
  const a = random.nextInt(size);
  const b = random.nextInt(size);
  if (random.nextInt(5) === 0) return { range: a - random.pick([0, size]), index: a };
  const low = Math.min(a, b);
  const high = Math.max(a, b) + 1;
  const step = random.pick([1, 1, 2, 3]);
  return random.pick([
    { range: [low, high, step], indices: all.filter((i) => i >= low && i < high && (i - low) % step === 0) },
    { range: [low - size, size + 9], indices: all.slice(low) },
    { range: [high - 1, null, -step], indices: all.filter((i) => i < high && (high - 1 - i) % step === 0).reverse() },
    { range: [null, null, -1], indices: all.toReversed() },
  ]);
}

const copyReference = (reference) => createReference(reference.shape, getValues(reference));

/** Overwrites the cells of `reference` with random values, and returns their bytes. */
function overwriteReference(random, reference, dtype) {
  const values = generateValues(random, reference.cells.length, dtype);
  for (const [index, cell] of reference.cells.entries()) cell.value = values[index];
  return Tensor.from(values, reference.shape, { dtype }).bytes();
}

/** Each step returns the next tensor and its reference, or nothing if it works in place. */
const STEPS = {
  permute({ tensor, reference, random }) {
    const order = random.shuffle(reference.shape.map((_, axis) => axis));
    const shape = order.map((axis) => reference.shape[axis]);
    return [
      tensor.permute(order),
      remapReference(reference, shape, (index) => order.map((_, axis) => index[order.indexOf(axis)])),
    ];
  },
  slice({ tensor, reference, random }) {
    const selections = reference.shape.map((size) => generateSliceRange(random, size));
    const keptAxes = selections.filter((selection) => selection.indices);
    const getSourceIndex = (index) =>
      selections.map((selection) => selection.index ?? selection.indices[index[keptAxes.indexOf(selection)]]);
    const shape = keptAxes.map((selection) => selection.indices.length);
    return [
      tensor.slice(...selections.map((selection) => selection.range)),
      remapReference(reference, shape, getSourceIndex),
    ];
  },
  reshape({ tensor, reference, random }) {
    const shape = [reference.cells.length];
    for (const factor of random.shuffle([1, 2, 2, 3, 5]).slice(2)) {
      if (shape[0] % factor === 0) shape.splice(0, 1, shape[0] / factor, factor);
    }
    try {
      return [tensor.reshape(shape), { shape, cells: reference.cells }];
    } catch (error) {
      if (tensor.isContiguous || !error.message.includes("contiguous()")) throw error;
    }
  },
  async contiguous({ tensor, reference }) {
    return [await tensor.contiguous(), tensor.isContiguous ? reference : copyReference(reference)];
  },
  async clone({ tensor, reference }) {
    return [await tensor.clone(), copyReference(reference)];
  },
  async cast({ tensor, reference, random }) {
    const to = random.pick(REFERENCE_DTYPES);
    const values = getValues(reference).map((value) => castValue(value, tensor.dtype, to));
    return [
      await tensor.cast(to, { saturate: true }),
      to === tensor.dtype ? reference : createReference(reference.shape, values),
    ];
  },
  async move({ tensor, reference, random, devices }) {
    const device = random.pick(devices);
    const force = random.nextInt(2) === 0;
    return [
      await tensor.to(device, { force }),
      device === tensor.device && !force ? reference : copyReference(reference),
    ];
  },
  async write({ tensor, reference, random }) {
    await tensor.write(await overwriteReference(random, reference, tensor.dtype));
  },
  async lock({ tensor, reference, random }) {
    const bytes = await overwriteReference(random, reference, tensor.dtype);
    const mapping = await tensor.lock(random.pick(["write", "readWrite"]));
    mapping.bytes.set(bytes);
    await mapping.unlock();
  },
  async clear({ tensor, reference, random }) {
    if (random.nextInt(3) > 0) return;
    for (const cell of reference.cells) cell.value = 0;
    await tensor.clear();
  },
};

/**
 * Runs a random chain of steps, and then checks every intermediate tensor, which also detects writes outside a view.
 */
export async function checkChain(seed, devices, sizes = [0, 1, 2, 3, 3, 4, 4, 5, 6, 7, 18]) {
  const random = createRandom(seed);
  const shape = Array.from({ length: random.pick([0, 1, 2, 2, 3, 3, 4]) }, () => random.pick(sizes));
  while (countElements(shape) > 20_000) shape.pop();
  const dtype = random.pick(REFERENCE_DTYPES);
  const values = generateValues(random, countElements(shape), dtype);
  const chain = [
    [await Tensor.from(values, shape, { dtype }).to(random.pick(devices)), createReference(shape, values)],
  ];
  let context = `seed ${seed}: ${chain[0][0]}`;
  for (let step = 0; step < 8; step++) {
    const name = random.pick([...Object.keys(STEPS), "permute", "slice", "cast", "move"]);
    const [tensor, reference] = chain.at(-1);
    const next = await STEPS[name]({ tensor, reference, random, devices });
    if (next) chain.push(next);
    context += `\n  ${name} ${next?.[0] ?? ""}`;
  }
  for (const [tensor, reference] of chain) {
    assertSameValues(tensor.shape, reference.shape, context);
    assertSameValues(await tensor.toArray(), getValues(reference), `${context}\n${tensor}`);
    tensor.validate();
  }
  for (const [tensor] of chain) tensor.dispose();
}

/** Checks that padded planes pack like the reference, and that their RGB is exact up to fixed-point rounding. */
export async function checkPlanes(seed, device, sizes = [1, 2, 3, 15, 16, 17, 33, 50]) {
  const random = createRandom(seed);
  const width = random.pick(sizes);
  const height = random.pick(sizes);
  const { image, getYuv, packed } = createRandomImage(random, random.pick(["NV12", "I420"]), width, height);
  const colorSpace = { matrix: ["bt601", "bt709", "bt2020"][seed % 3], range: seed % 2 ? "full" : "limited" };
  const tensor = await Tensor.fromPlanes({ ...image, colorSpace }).to(device);
  const context = `seed ${seed}: ${tensor}`;
  assertSameValues(await tensor.payloadBytes(), packed, context);
  const rgb = await tensor.toRgb();
  assertSameValues(rgb.shape, [height, width, 3], context);
  const bytes = await rgb.bytes();
  for (let pixel = 0; pixel < width * height; pixel++) {
    const exact = computeExactRgb(getYuv(pixel % width, Math.floor(pixel / width)), colorSpace);
    const error = Math.max(...exact.map((value, channel) => Math.abs(value - bytes[3 * pixel + channel])));
    if (!(error <= 0.55)) throw new Error(`${context}: pixel ${pixel} has an error of ${error}`);
  }
  tensor.dispose();
  rgb.dispose();
}

/** Checks that reads and writes of a tiled tensor map each element to its position in its tile. */
export async function checkTiles(seed, device) {
  const random = createRandom(seed);
  const shape = Array.from({ length: 1 + random.nextInt(3) }, () => 1 + random.nextInt(9));
  const tile = shape.map(() => 1 + random.nextInt(4));
  const storedShape = [...shape.map((size, axis) => Math.ceil(size / tile[axis])), ...tile];
  const dtype = random.pick(["uint4", "uint8", "int16", "float32"]);
  const stored = createReference(storedShape, generateValues(random, countElements(storedShape), dtype));
  const reference = remapReference(stored, shape, (index) => [
    ...index.map((position, axis) => Math.floor(position / tile[axis])),
    ...index.map((position, axis) => position % tile[axis]),
  ]);
  const tiled = await Tensor.from(getValues(stored), shape, { dtype, semantic: { kind: "tiled", tile } }).to(device);
  const context = `seed ${seed}: ${tiled}`;
  const untiled = await tiled.contiguous();
  const widened = await tiled.cast("float64");
  assertSameValues([tiled.isTiled, widened.isTiled, untiled.isTiled, untiled.isContiguous], [1, 1, 0, 1], context);
  for (const tensor of [untiled, widened]) assertSameValues(await tensor.toArray(), getValues(reference), context);
  await tiled.write(await overwriteReference(random, reference, dtype));
  assertSameValues(
    await Tensor.from(await tiled.payloadBytes(), storedShape, { dtype }).toArray(),
    getValues(stored),
    context,
  );
  for (const tensor of [tiled, untiled, widened]) tensor.dispose();
}
