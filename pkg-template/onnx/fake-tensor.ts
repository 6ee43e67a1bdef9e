import { createArgumentError, describeType } from "../core/error.js";
import { checkDevice } from "../tensor/convert.js";
import type { Device } from "../tensor/description.js";
import { type DType, isDense, isQuantized } from "../tensor/dtype.js";
import { type SizeLike, SymInt } from "./sym-int.js";

/** The shape, dtype and device of a tensor, without data. */
export class FakeTensor {
  /** The size of each axis. */
  readonly shape: readonly SymInt[];
  /** The element type. */
  readonly dtype: DType;
  /** The device of the tensor. */
  readonly device: Device;
  /** Whether the tensor has a quantization scheme, such as a ggml block format. */
  readonly quantized: boolean;

  /** `dtype` is `float32` by default, and `device` is `"cpu"`. */
  constructor(
    shape: readonly SizeLike[],
    dtype: DType = "float32",
    { device = "cpu", quantized = !isDense(dtype) }: { device?: Device; quantized?: boolean } = {},
  ) {
    if (!Array.isArray(shape))
      throw createArgumentError(`a FakeTensor's shape must be an array of sizes, got ${describeType(shape)}`);
    if (!isDense(dtype) && !isQuantized(dtype)) throw createArgumentError(`${String(dtype)} is not a dtype`);
    checkDevice(device);
    this.shape = Object.freeze(shape.map((size) => SymInt.from(size)));
    this.dtype = dtype;
    this.device = device;
    this.quantized = quantized;
    if (this.shape.some(({ value = 0 }) => value < 0)) throw createArgumentError(`${this} has a negative size`);
    Object.freeze(this);
  }

  /** Describes a `Tensor`, or any other object with a shape and a dtype. */
  static of(tensor: { shape: readonly SizeLike[]; dtype: DType; device?: Device; quantized?: boolean }): FakeTensor {
    return new FakeTensor(tensor.shape, tensor.dtype, tensor);
  }

  /** The number of axes. */
  get rank(): number {
    return this.shape.length;
  }

  /** The number of elements. */
  get numel(): SymInt {
    return this.shape.reduce((count, size) => count.mul(size), SymInt.constant(1));
  }

  /** The size of `axis`, which counts from the end if negative. */
  dim(axis: number): SymInt {
    const size = Number.isInteger(axis) ? this.shape.at(axis) : undefined;
    if (!size) throw createArgumentError(`${this} has no axis ${axis}`);
    return size;
  }

  /** The dtype and the shape, on one line. */
  toString(): string {
    return `${this.dtype} [${this.shape.join(", ")}]`;
  }
}
