import { createArgumentError, TensorspanError } from "../../core/error.js";
import type { Plane } from "../description.js";
import { getElementBytes } from "../dtype.js";
import { allocateBytes, cloneBytes } from "../host/bytes.js";
import { HostStorage } from "../host/storage.js";
import { createRowMajorLayout, type Layout } from "../layout.js";
import { createCopyRegion, getContiguousRun } from "../region.js";
import { type CastRequest, fillStorage, Storage, withTemporaryStorage } from "../storage.js";
import { mapForReading, submitCommands, withErrorScopes, writeWords } from "./commands.js";
import { getDeviceLossError, requireOpenDevice, trackGpuBytes } from "./device.js";
import { canCast, castElements, copyRegion, yuvToRgb } from "./kernels.js";

/**
 * The browser frees an undisposed buffer when it is garbage collected, and this registry then updates the byte count.
 * It is created on first use, because edge workers may lack `FinalizationRegistry`.
 */
let finalizationRegistry: FinalizationRegistry<{ gpu: GPUDevice; size: number }> | undefined;

const alignToWords = (bytes: number) => Math.ceil(bytes / 4) * 4;
const createByteLayout = (byteOffset: number, byteLength: number) => createRowMajorLayout([byteLength], 1, byteOffset);

export function isGpuBuffer(value: unknown): value is GPUBuffer {
  return Object(value)[Symbol.toStringTag] === "GPUBuffer";
}

/**
 * A `GPUBuffer` that this storage owns and pads to a multiple of 4 bytes, or a caller's buffer, which it never
 * destroys. WebGPU's copy commands require 4-byte alignment and the copy usage flags, so a shader handles all other
 * copies.
 */
export class GpuStorage extends Storage {
  readonly device = "webgpu";
  readonly gpu: GPUDevice;
  readonly buffer: GPUBuffer;
  readonly byteLength: number;
  readonly #isOwned: boolean;

  private constructor(gpu: GPUDevice, buffer: GPUBuffer, byteLength: number, isOwned: boolean) {
    super();
    this.gpu = gpu;
    this.buffer = buffer;
    this.byteLength = byteLength;
    this.#isOwned = isOwned;
  }

  static wrap(buffer: GPUBuffer): GpuStorage {
    if (!isGpuBuffer(buffer)) throw createArgumentError(`expected a GPUBuffer, got ${typeof buffer}`);
    if (!(buffer.usage & GPUBufferUsage.STORAGE))
      throw createArgumentError("the GPUBuffer must have the usage GPUBufferUsage.STORAGE");
    return new GpuStorage(requireOpenDevice("buffer"), buffer, buffer.size - (buffer.size % 4), false);
  }

  /** Creates zeroed storage. Call it inside error scopes, which report a failed allocation. */
  static create(gpu: GPUDevice, byteLength: number): GpuStorage {
    const size = Math.max(4, alignToWords(byteLength));
    if (size > gpu.limits.maxBufferSize) {
      throw new TensorspanError(
        "LimitExceeded",
        `a tensor of ${byteLength} bytes exceeds this GPU's buffer size limit of ${gpu.limits.maxBufferSize}. Move it in slices.`,
      );
    }
    const buffer = gpu.createBuffer({
      size,
      usage: GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST,
    });
    trackGpuBytes(gpu, size);
    finalizationRegistry ??= new FinalizationRegistry((allocation) => trackGpuBytes(allocation.gpu, -allocation.size));
    finalizationRegistry.register(buffer, { gpu, size }, buffer);
    return new GpuStorage(gpu, buffer, byteLength, true);
  }

  /** Allocates zeroed storage, and calls `fill` with it synchronously. */
  static async allocate(gpu: GPUDevice, byteLength: number, fill?: (storage: GpuStorage) => void): Promise<GpuStorage> {
    let storage: GpuStorage | undefined;
    try {
      return await withErrorScopes(gpu, () => {
        storage = GpuStorage.create(gpu, byteLength);
        fill?.(storage);
        return storage;
      });
    } catch (error) {
      storage?.release();
      throw error;
    }
  }

  static fromBytes(gpu: GPUDevice, bytes: Uint8Array): Promise<GpuStorage> {
    return GpuStorage.allocate(gpu, bytes.length, (storage) => writeWords(gpu, storage.buffer, 0, bytes));
  }

  allocate(byteLength: number): Promise<GpuStorage> {
    return GpuStorage.allocate(this.gpu, byteLength);
  }

  async download(byteOffset: number, byteLength: number): Promise<Uint8Array> {
    if (byteLength === 0) return new Uint8Array(0);
    const { gpu } = this;
    if (!(this.buffer.usage & GPUBufferUsage.COPY_SRC)) {
      const copy = fillStorage(this.allocate(byteLength), (target) =>
        this.copy(createByteLayout(byteOffset, byteLength), target as GpuStorage, createByteLayout(0, byteLength)),
      );
      return withTemporaryStorage(copy, (readable) => readable.download(0, byteLength));
    }
    const misalignment = byteOffset % 4;
    const size = alignToWords(misalignment + byteLength);
    let readback: GPUBuffer | undefined;
    try {
      const mapping = await withErrorScopes(gpu, () => {
        const target = gpu.createBuffer({ size, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
        readback = target;
        submitCommands(gpu, (encoder) =>
          encoder.copyBufferToBuffer(this.buffer, byteOffset - misalignment, target, 0, size),
        );
        return mapForReading(gpu, target, size);
      });
      return cloneBytes((await mapping()).subarray(misalignment, misalignment + byteLength));
    } finally {
      readback?.destroy();
    }
  }

  upload(byteOffset: number, bytes: Uint8Array): Promise<void> {
    if (this.#canWriteDirectly(byteOffset, bytes.length))
      return withErrorScopes(this.gpu, () => writeWords(this.gpu, this.buffer, byteOffset, bytes));
    return withTemporaryStorage(GpuStorage.fromBytes(this.gpu, bytes), (staging) =>
      staging.copy(createByteLayout(0, bytes.length), this, createByteLayout(byteOffset, bytes.length)),
    );
  }

  zero(byteOffset: number, byteLength: number): Promise<void> {
    const { gpu, buffer } = this;
    if (this.#canWriteDirectly(byteOffset, byteLength)) {
      return withErrorScopes(gpu, () =>
        submitCommands(gpu, (encoder) => encoder.clearBuffer(buffer, byteOffset, alignToWords(byteLength))),
      );
    }
    const broadcastLayout = { ...createByteLayout(0, byteLength), strides: [0] };
    return withTemporaryStorage(this.allocate(1), (zero) =>
      zero.copy(broadcastLayout, this, createByteLayout(byteOffset, byteLength)),
    );
  }

  copy(sourceLayout: Layout, target: GpuStorage, targetLayout: Layout): Promise<void> {
    return withErrorScopes(this.gpu, () => this.issueCopy(sourceLayout, target, targetLayout));
  }

  /** Like `copy`, for a caller that is already inside error scopes. */
  issueCopy(sourceLayout: Layout, target: GpuStorage, targetLayout: Layout): void {
    const { gpu, buffer } = this;
    const region = createCopyRegion(sourceLayout, targetLayout);
    if (!region) return;
    const { runBytes, outerAxes } = getContiguousRun(region);
    const isAlignedRange =
      outerAxes.length === 0 && [runBytes, region.sourceOffset, region.targetOffset].every((size) => size % 4 === 0);
    if (isAlignedRange && buffer.usage & GPUBufferUsage.COPY_SRC && target.buffer.usage & GPUBufferUsage.COPY_DST) {
      submitCommands(gpu, (encoder) =>
        encoder.copyBufferToBuffer(buffer, region.sourceOffset, target.buffer, region.targetOffset, runBytes),
      );
    } else {
      copyRegion(gpu, buffer, target.buffer, region);
    }
  }

  async cast(request: CastRequest, target: GpuStorage): Promise<void> {
    if (canCast(request))
      return withErrorScopes(this.gpu, () => castElements(this.gpu, this.buffer, target.buffer, request));
    const source = new HostStorage(
      await this.download(request.byteOffset, Math.ceil(request.count * getElementBytes(request.sourceDType))),
    );
    const converted = new HostStorage(allocateBytes(target.byteLength));
    await source.cast({ ...request, byteOffset: 0 }, converted);
    await target.upload(0, converted.bytes);
  }

  yuvToRgb(planes: readonly Plane[], coefficients: Int32Array, target: GpuStorage): Promise<void> {
    return withErrorScopes(this.gpu, () => yuvToRgb(this.gpu, this.buffer, planes, coefficients, target.buffer));
  }

  protected getLossError(): TensorspanError | undefined {
    return getDeviceLossError(this.gpu);
  }

  protected free(): void {
    if (!this.#isOwned) return;
    finalizationRegistry?.unregister(this.buffer);
    trackGpuBytes(this.gpu, -this.buffer.size);
    this.buffer.destroy();
  }

  /**
   * Whether `writeBuffer` and `clearBuffer` can write this range, after extending it over an owned buffer's padding.
   */
  #canWriteDirectly(byteOffset: number, byteLength: number): boolean {
    const hasAlignedEnd = byteLength % 4 === 0 || (this.#isOwned && byteOffset + byteLength === this.byteLength);
    return byteOffset % 4 === 0 && hasAlignedEnd && (this.buffer.usage & GPUBufferUsage.COPY_DST) !== 0;
  }
}
