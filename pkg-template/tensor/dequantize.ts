// Dequantizes ggml blocks and scaled integers. The kernels are in src/tensor/quant.

import { createArgumentError } from "../core/error.js";
import { borrowPackedBytes, castView, getResultStorage, moveView } from "./convert.js";
import type { Semantic } from "./description.js";
import { type DenseDType, getElementBytes, isDense } from "./dtype.js";
import type { HostMemory } from "./host/bytes.js";
import { streamThroughKernel } from "./host/staging.js";
import type { HostStorage } from "./host/storage.js";
import { countElements, formatList, getStorageOrder } from "./layout.js";
import { tensorModule } from "./module.js";
import { getPayloadView, rebaseOnPayload, type View } from "./view.js";

const TARGET_DTYPES = ["float32", "float16", "bfloat16", "float64"];

export async function dequantizeView(view: View, targetDType: DenseDType, into: HostMemory | undefined): Promise<View> {
  if (!TARGET_DTYPES.includes(targetDType))
    throw createArgumentError(
      `the dtype of dequantize must be one of ${TARGET_DTYPES.join(", ")}, got ${String(targetDType)}`,
    );
  const { device } = view.storage;
  if (device === "cpu")
    return isDense(view.dtype) ? applyScales(view, targetDType, into) : decodeBlocks(view, targetDType, into);
  if (into) throw createArgumentError("`into` is supported only for host tensors, got a GPU tensor");
  return moveView(await dequantizeView(await moveView(view, "cpu"), targetDType, undefined), device);
}

async function decodeBlocks(view: View, targetDType: DenseDType, into: HostMemory | undefined): Promise<View> {
  const { dtype, shape } = view;
  const sizes = (await tensorModule.load()).call((glue) => glue.blockSize(dtype));
  const [blockElements, blockBytes] = sizes as unknown as [number, number];
  const blocks = await borrowPackedBytes(getPayloadView(view));
  const count = countElements(shape) / blockElements;
  const rowLength = shape[getStorageOrder(view).findLast((axis) => shape[axis] !== 1) ?? 0] ?? 1;
  if (count * blockBytes !== blocks.length || (count > 0 && rowLength % blockElements !== 0)) {
    throw createArgumentError(
      `${dtype} ${formatList(shape)} does not match its ${blocks.length} bytes: each row must consist of blocks of ${blockElements} elements in ${blockBytes} bytes`,
    );
  }
  const elementBytes = getElementBytes(targetDType);
  const values = (await getResultStorage(view, countElements(shape) * elementBytes, elementBytes, into)) as HostStorage;
  await streamThroughKernel(
    { bytes: blocks, elementBytes: blockBytes },
    { bytes: values.bytes, elementBytes: blockElements * elementBytes },
    count,
    (kernels, length) => kernels.dequantize(dtype, targetDType, length),
  );
  return rebaseOnPayload(view, values, targetDType, elementBytes);
}

async function applyScales(view: View, targetDType: DenseDType, into: HostMemory | undefined): Promise<View> {
  const { scale, zeroPoint = 0, axis } = view.semantic as Semantic & { kind: "quantized" };
  const values = {
    ...(await castView(view, "float32", targetDType === "float32" ? { into } : {})),
    semantic: undefined,
  };
  const floats = { bytes: await borrowPackedBytes(getPayloadView(values)), elementBytes: 4 };
  const count = countElements(view.shape);
  const scaleStride = axis === undefined ? count : (values.strides[axis] as number) / 4;
  const scales = new Float32Array([scale].flat());
  const zeroPoints = new Float32Array([zeroPoint].flat());
  let firstIndex = 0;
  await streamThroughKernel(floats, floats, count, (kernels, length) => {
    kernels.applyScales(length, firstIndex, scaleStride, scales, zeroPoints);
    firstIndex += length;
  });
  return targetDType === "float32" ? values : castView(values, targetDType, { into });
}
