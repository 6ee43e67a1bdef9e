import { createArgumentError, type TensorspanError } from "../../core/error.js";
import type { Plane } from "../description.js";
import { getElementBytes } from "../dtype.js";
import type { Layout } from "../layout.js";
import { type CastRequest, type MaybePromise, Storage } from "../storage.js";
import { allocateBytes, cloneBytes, isAligned } from "./bytes.js";
import { copyStrided } from "./copy.js";
import { streamThroughKernel } from "./staging.js";
import { yuvToRgb } from "./yuv.js";

/** JavaScript memory that this package or the caller allocated. The garbage collector frees it. */
export class HostStorage extends Storage {
  readonly device = "cpu";
  readonly bytes: Uint8Array;
  readonly byteLength: number;

  constructor(bytes: Uint8Array) {
    super();
    this.bytes = bytes;
    this.byteLength = bytes.length;
  }

  /** Wraps `bytes`, or a copy if they are not aligned as a typed array of `elementBytes` requires. */
  static fromAlignedBytes(bytes: Uint8Array, elementBytes: number): HostStorage {
    return new HostStorage(isAligned(bytes, elementBytes) ? bytes : cloneBytes(bytes));
  }

  allocate(byteLength: number): HostStorage {
    return new HostStorage(allocateBytes(byteLength));
  }

  download(byteOffset: number, byteLength: number): Uint8Array {
    if (byteLength === this.byteLength) return this.bytes;
    return this.bytes.subarray(byteOffset, byteOffset + byteLength);
  }

  upload(byteOffset: number, bytes: Uint8Array): void {
    this.bytes.set(bytes, byteOffset);
  }

  zero(byteOffset: number, byteLength: number): void {
    this.bytes.fill(0, byteOffset, byteOffset + byteLength);
  }

  copy(sourceLayout: Layout, target: HostStorage, targetLayout: Layout): MaybePromise<void> {
    return copyStrided(this.bytes, sourceLayout, target.bytes, targetLayout);
  }

  cast({ sourceDType, targetDType, byteOffset, count, saturate }: CastRequest, target: HostStorage): Promise<void> {
    return streamThroughKernel(
      { bytes: this.bytes.subarray(byteOffset), elementBytes: getElementBytes(sourceDType) },
      { bytes: target.bytes, elementBytes: getElementBytes(targetDType) },
      count,
      (kernels, length) => kernels.cast(sourceDType, targetDType, length, saturate),
    );
  }

  yuvToRgb(planes: readonly Plane[], coefficients: Int32Array, target: HostStorage): Promise<void> {
    return yuvToRgb(this.bytes, planes, coefficients, target.bytes);
  }

  protected getLossError(): TensorspanError | undefined {
    if (this.bytes.length >= this.byteLength) return undefined;
    return createArgumentError(
      "the tensor's memory was transferred or resized. Call `clone()` beforehand to keep a copy.",
    );
  }

  protected free(): void {}
}
