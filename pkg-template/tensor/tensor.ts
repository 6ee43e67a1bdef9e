import { checkOptions } from "../core/arguments.js";
import { createArgumentError, TensorspanError } from "../core/error.js";
import { clearView, Mapping, readInto, writeFrom } from "./access.js";
import * as convert from "./convert.js";
import type { ZerosOptions } from "./create.js";
import * as create from "./create.js";
import { dequantizeView } from "./dequantize.js";
import { permuteView, reshapeView, sliceView } from "./derive.js";
import type * as description from "./description.js";
import { type DenseDType, type DType, getArrayClass, getElementBytes, isDense, type TypedArray } from "./dtype.js";
import { GpuStorage } from "./gpu/storage.js";
import { copyToTexture, createViewFromTexture, type TextureRegion } from "./gpu/texture.js";
import type { HostMemory } from "./host/bytes.js";
import { HostStorage } from "./host/storage.js";
import { createViewFromImageSource, type ImageSource } from "./image-source.js";
import { areArraysEqual, countElements, createRowMajorLayout, getPackedByteLength, type SliceRange } from "./layout.js";
import { createMessage, createViewFromMessage, type TensorMessage, type TensorTransfer } from "./message.js";
import {
  convertToRgb,
  countChannels,
  createViewFromPlanes,
  getPixelFormat,
  type PlanarImage,
  type RgbOptions,
  selectPlane,
} from "./planes.js";
import { chain, type LockMode, type MaybePromise } from "./storage.js";
import { summarizeView } from "./summary.js";
import { validateView } from "./validate.js";
import { decodeText, type Nested, nestValues, viewAsTypedArray } from "./values.js";
import {
  createView,
  getAxisSize,
  getPayloadView,
  getTile,
  getViewByteLength,
  isContiguous,
  isPackedInPlace,
  type View,
} from "./view.js";

/**
 * An n-dimensional array on the host or on WebGPU. Operations that access data are asynchronous, and run in call order.
 *
 * A view borrows the storage of the tensor that it was taken from. Every other tensor is an owner, and a GPU buffer is
 * freed when its last owner is disposed. Host tensors need no disposal.
 */
export class Tensor {
  /** The element type. */
  readonly dtype: DType;
  /** The size of each axis. */
  readonly shape: readonly number[];
  readonly #view: View;
  readonly #owner: Tensor;
  #isDisposed = false;

  private constructor(view: View, owner?: Tensor) {
    this.dtype = view.dtype;
    this.shape = Object.freeze(view.shape);
    this.#view = view;
    this.#owner = owner ?? this;
  }

  /**
   * Wraps a typed array without copying it. A `Uint8Array` or an `ArrayBuffer` is taken as the raw bytes of `dtype`. A
   * plain or nested array is converted to `dtype`, which defaults to `float32` for numbers, `int64` for bigints and
   * `bool` for booleans.
   */
  static from(data: HostMemory | Nested, shape?: readonly number[], options: description.TensorOptions = {}): Tensor {
    return new Tensor(create.createViewFromData(data, shape, options));
  }

  /** Creates a tensor of zeros. For `device: "webgpu"` it returns a promise. */
  static zeros(shape: readonly number[], options?: ZerosOptions & { device?: "cpu" }): Tensor;
  static zeros(shape: readonly number[], options: ZerosOptions & { device: "webgpu" }): Promise<Tensor>;
  static zeros(shape: readonly number[], options: ZerosOptions): Tensor | Promise<Tensor>;
  static zeros(shape: readonly number[], options: ZerosOptions = {}): MaybePromise<Tensor> {
    return chain(create.createZeroView(shape, options), (view) => new Tensor(view));
  }

  /** Creates a `uint8` tensor with the UTF-8 bytes of `text`. */
  static fromText(text: string): Tensor {
    if (typeof text !== "string") throw createArgumentError(`Tensor.fromText expects a string, got ${typeof text}`);
    return Tensor.from(new TextEncoder().encode(text), undefined, { semantic: { kind: "text" } });
  }

  /** Creates an NV12 or I420 image of shape [height, width]. Planes that share a buffer are wrapped without a copy. */
  static fromPlanes(image: PlanarImage): Tensor {
    const view = createViewFromPlanes(Object(image));
    validateView(view);
    return new Tensor(view);
  }

  /**
   * Creates a tensor of zeros for an input or output of a compiled graph. `sizes` provides the dynamic dimensions, by
   * name or as the complete shape.
   */
  static async fromRequirements(
    requirements: description.TensorRequirements,
    options: { sizes?: Record<string, number> | readonly number[]; device?: description.Device } = {},
  ): Promise<Tensor> {
    const { dtype, shape } = create.resolveRequiredType(Object(requirements), checkOptions(options).sizes ?? {});
    return Tensor.zeros(shape, { dtype: dtype as DenseDType, device: options.device ?? requirements.device });
  }

  /**
   * Wraps a `STORAGE` buffer that was created on `gpuDevice()`. The caller keeps ownership. `dtype` defaults to
   * `float32`.
   */
  static fromGpuBuffer(buffer: GPUBuffer, shape: readonly number[], options: description.TensorOptions = {}): Tensor {
    return new Tensor(create.createViewFromGpuBuffer(buffer, shape, options));
  }

  /**
   * Copies a `COPY_SRC` texture that was created on `gpuDevice()` into a GPU tensor of shape [height, width, channels].
   */
  static async fromTexture(texture: GPUTexture, region: TextureRegion = {}): Promise<Tensor> {
    return new Tensor(await createViewFromTexture(texture, checkOptions(region)));
  }

  /**
   * Copies the pixels of `source` as they are displayed. The result is RGBA of shape [height, width, 4], or the NV12 or
   * I420 planes of a video frame that is read on the host. `toRgb()` converts either to RGB.
   */
  static async fromImageSource(source: ImageSource, options: { device?: description.Device } = {}): Promise<Tensor> {
    return new Tensor(await createViewFromImageSource(source, checkOptions(options).device ?? "cpu"));
  }

  /** Recreates a tensor from the result of `toMessage`. */
  static fromMessage(message: TensorMessage | TensorTransfer): Tensor {
    return new Tensor(createViewFromMessage(message));
  }

  /**
   * Wraps `bytes` without validation, and without a copy unless they are misaligned. For a block format, `bytes` must
   * be exactly its blocks. Strides are in bytes per element, so they are fractional for block formats and sub-byte
   * dtypes.
   * @internal
   */
  static wrap(bytes: Uint8Array, options: description.TensorType & description.TensorOptions): Tensor {
    return new Tensor(create.createViewFromBytes(bytes, options.dtype, options.shape, options));
  }

  /**
   * Creates a GPU tensor in a new `COPY_DST` buffer whose size is a multiple of 4. `fill` is called synchronously with
   * that buffer.
   * @internal
   */
  static async fillOnGpu(
    gpu: GPUDevice,
    { dtype, shape }: description.TensorType,
    fill: (buffer: GPUBuffer) => void,
  ): Promise<Tensor> {
    const layout = createRowMajorLayout([...shape], getElementBytes(dtype));
    const storage = await GpuStorage.allocate(gpu, getPackedByteLength(layout), ({ buffer }) => fill(buffer));
    return new Tensor(createView(storage, dtype, layout, {}));
  }

  /** The stride of each axis in bytes. It is fractional for elements that share a byte. */
  get strides(): readonly number[] {
    return Object.freeze(this.#view.strides);
  }

  /** The offset of the first element in the storage, in bytes. */
  get byteOffset(): number {
    return this.#view.byteOffset;
  }

  /** The device that holds the storage. */
  get device(): description.Device {
    return this.#view.storage.device;
  }

  /** Whether `dtype` is a ggml block format. */
  get quantized(): boolean {
    return !isDense(this.dtype);
  }

  /** The tag of each axis, if the axes are tagged. */
  get axes(): readonly description.Axis[] | undefined {
    return this.#view.axes;
  }

  /** The axis tags as one word, such as `"NCHW"` or `"HWC"`. */
  get layout(): string | undefined {
    return this.axes?.join("");
  }

  /** The interpretation of the values, if the tensor has one. */
  get semantic(): description.Semantic | undefined {
    return this.#view.semantic;
  }

  /** The name and index of the model output that this tensor is, if it is one. */
  get route(): description.Route | undefined {
    return this.#view.route;
  }

  /** Whether writes are rejected. `clone()` returns a writable copy. */
  get readOnly(): boolean {
    return this.#view.readOnly;
  }

  /** The number of elements. */
  get numel(): number {
    return countElements(this.shape);
  }

  /** The packed size of the elements, or of all planes, in bytes. */
  get byteLength(): number {
    return getViewByteLength(this.#view);
  }

  /** The size of the underlying storage in bytes, including padding and elements outside this view. */
  get storageBytes(): number {
    return this.#view.storage.byteLength;
  }

  /** Whether the tensor has no planes. */
  get isDense(): boolean {
    return !this.isComposite;
  }

  /** Whether the tensor is a planar image. */
  get isComposite(): boolean {
    return this.#view.planes !== undefined;
  }

  /** Whether the elements are in row-major order with no gaps. */
  get isContiguous(): boolean {
    return isContiguous(this.#view);
  }

  /** Whether the storage is tiled. A tiled tensor has no views until `contiguous()` untiles it. */
  get isTiled(): boolean {
    return getTile(this.#view) !== undefined;
  }

  /** The size of the axis tagged W. */
  get width(): number | undefined {
    return getAxisSize(this.#view, "W");
  }

  /** The size of the axis tagged H. */
  get height(): number | undefined {
    return getAxisSize(this.#view, "H");
  }

  /** The size of the axis tagged C. An image without that axis has 1 channel, or 3 if it is planar. */
  get channels(): number | undefined {
    return countChannels(this.#view);
  }

  /** The pixel format of an image, if it is known. */
  get pixelFormat(): description.PixelFormat | undefined {
    return getPixelFormat(this.#view);
  }

  /** The planes of a planar image. It is empty for a dense tensor. */
  get planes(): readonly description.Plane[] {
    return this.#view.planes ?? [];
  }

  /** Whether `planes` has one with this role. */
  hasPlane(role: description.PlaneRole): boolean {
    return this.planes.some((plane) => plane.role === role);
  }

  /** Whether the tensor has `type.dtype` and, if it is provided, `type.shape`. */
  hasType(type: { dtype: DType; shape?: readonly number[] }): boolean {
    const { dtype, shape = this.shape } = checkOptions(type);
    return dtype === this.dtype && areArraysEqual(shape, this.shape);
  }

  /** Throws an error that names the violated invariant, if there is one. */
  validate(): void {
    validateView(this.#getLiveView());
  }

  /** Returns a one-line summary of the dtype, shape, device and layout, without values. */
  toString(): string {
    return summarizeView(this.#view, this.#isDisposed || this.#owner.#isDisposed);
  }

  /** Returns a view of one plane. */
  plane(role: description.PlaneRole): Tensor {
    return new Tensor(selectPlane(this.#getLiveView(), role), this.#owner);
  }

  /**
   * Returns a view with another `shape`, in which one dimension may be -1. It throws if the strides would require a
   * copy.
   */
  reshape(shape: readonly number[]): Tensor {
    return new Tensor(reshapeView(this.#getLiveView(), shape), this.#owner);
  }

  /** Returns a view whose axis `i` is this tensor's axis `order[i]`. */
  permute(order: readonly number[]): Tensor {
    return new Tensor(permuteView(this.#getLiveView(), order), this.#owner);
  }

  /** Returns a view with the axes in reverse order. */
  reverseDims(): Tensor {
    return this.permute(this.shape.map((_, axis) => -1 - axis));
  }

  /**
   * Returns a view of a range of each leading axis. `slice(0, [1, 5], null, [null, null, -1])` is NumPy's `[0, 1:5, :,
   * ::-1]`.
   */
  slice(...ranges: SliceRange[]): Tensor {
    return new Tensor(sliceView(this.#getLiveView(), ranges), this.#owner);
  }

  /** Returns another owner of the same storage. */
  duplicate(): Tensor {
    this.#getLiveView().storage.retain();
    return new Tensor(this.#view);
  }

  /**
   * The memory of a contiguous host tensor. For any other tensor it throws an error that names the required conversion.
   */
  get data(): TypedArray {
    const bytes = this.peekBytes();
    if (!bytes || !getArrayClass(this.dtype) || this.isComposite) throw convert.createDataAccessError(this.#view);
    return viewAsTypedArray(bytes, this.dtype as DenseDType);
  }

  /**
   * The buffer of a GPU tensor, in which the elements start at `byteOffset`. Do not destroy it unless you created it.
   */
  get gpuBuffer(): GPUBuffer {
    const { storage } = this.#getAccessibleView("read");
    if (storage instanceof GpuStorage) return storage.buffer;
    throw createArgumentError(
      'gpuBuffer requires a GPU tensor, got a host tensor. Call `await tensor.to("webgpu")` first.',
    );
  }

  /** Returns a row-major copy of the values of a dense tensor. A dtype that has no typed array is widened. */
  toArray(): Promise<TypedArray> {
    return this.#enqueue("read", convert.readArray);
  }

  /** Returns the values as nested arrays. */
  async toNested(): Promise<Nested> {
    if (this.isComposite) throw convert.createDataAccessError(this.#view);
    const values = await this.toArray();
    const shape = this.dtype.startsWith("complex") ? [...this.shape, 2] : this.shape;
    return nestValues(this.dtype === "bool" ? Array.from(values as Uint8Array, Boolean) : values, shape);
  }

  /**
   * Returns a packed, row-major copy of the bytes, at the start of `into` if it is provided. Quantized blocks keep
   * their storage order.
   */
  bytes(into?: HostMemory): Promise<Uint8Array> {
    return this.#enqueue("read", (view) => convert.copyPackedBytes(view, into));
  }

  /** Returns a copy of the bytes in storage order. Planes are packed, and tiles include their padding. */
  payloadBytes(into?: HostMemory): Promise<Uint8Array> {
    return this.#enqueue("read", (view) => convert.copyPackedBytes(getPayloadView(view), into));
  }

  /** Decodes a one-dimensional `uint8` tensor as UTF-8. */
  toText(): Promise<string> {
    return this.#enqueue("read", (view) => {
      if (view.dtype !== "uint8" || view.shape.length !== 1)
        throw createArgumentError(`toText expects a one-dimensional uint8 tensor, got ${this}`);
      return chain(convert.copyPackedBytes(view), decodeText);
    });
  }

  /** Returns a row-major, untiled tensor. It shares this tensor's storage if that already has this layout. */
  async contiguous(): Promise<Tensor> {
    return (this.quantized ? isPackedInPlace(this.#view) : this.isContiguous) ? this.#shareStorage() : this.clone();
  }

  /** Returns a contiguous, writable copy on the same device. */
  clone(): Promise<Tensor> {
    return this.#convert(convert.cloneView);
  }

  /**
   * Returns the tensor on `device`, in the same storage order. If it is already there, it is copied only with `force`.
   */
  async to(device: description.Device, options: { force?: boolean } = {}): Promise<Tensor> {
    convert.checkDevice(device);
    checkOptions(options);
    return device === this.device && !options.force
      ? this.#shareStorage()
      : this.#convert((view) => convert.moveView(view, device));
  }

  /**
   * Converts the values to `dtype` in the same storage order, with the rounding of NumPy and ml_dtypes. A cast to the
   * same dtype shares the storage.
   */
  async cast(dtype: DenseDType, options: convert.CastOptions = {}): Promise<Tensor> {
    if (checkOptions(options).into === undefined && dtype === this.dtype) return this.#shareStorage();
    return this.#convert((view) => convert.castView(view, dtype, options));
  }

  /**
   * Converts ggml blocks, or integers with a quantized `semantic`, to the values that they represent, in the same
   * storage order and on the same device. Any other tensor is cast.
   */
  async dequantize(dtype: DenseDType = "float32", options: Pick<convert.CastOptions, "into"> = {}): Promise<Tensor> {
    const { into } = checkOptions(options);
    if (!this.quantized && this.semantic?.kind !== "quantized") return this.cast(dtype, { into });
    return this.#convert((view) => dequantizeView(view, dtype, into));
  }

  /** Returns a contiguous RGB copy of an image, on the same device. */
  toRgb(options: RgbOptions = {}): Promise<Tensor> {
    return this.#convert((view) => convertToRgb(view, checkOptions(options)));
  }

  /**
   * Returns the arguments for `postMessage`. Memory that only this tensor covers is transferred, which makes it
   * unusable here. A slice or a read-only tensor is copied.
   */
  toMessage(): TensorTransfer {
    return createMessage(this.#getLiveView());
  }

  /** Copies a GPU tensor of shape [height, width, channels] into a `COPY_DST` texture of that size and type. */
  copyToTexture(texture: GPUTexture, region: TextureRegion = {}): Promise<void> {
    return this.#enqueue("read", (view) => copyToTexture(view, texture, checkOptions(region)));
  }

  /**
   * Maps the elements on the host until `unlock()`. Until then writes are rejected, and so are reads unless `mode` is
   * `read`.
   */
  async lock(mode: LockMode): Promise<Mapping> {
    if (!["read", "write", "readWrite"].includes(mode))
      throw createArgumentError(`the lock mode must be "read", "write" or "readWrite", got ${String(mode)}`);
    return Mapping.lock(this.#getAccessibleView(mode), mode);
  }

  /** Copies the first packed bytes to `into`, which may be shorter than the tensor but not longer. */
  read(into: HostMemory): Promise<void> {
    return this.#enqueue("read", (view) => readInto(view, into));
  }

  /** Overwrites the first packed bytes with `from`, which may be shorter than the tensor but not longer. */
  write(from: HostMemory): Promise<void> {
    return this.#enqueue("write", (view) => writeFrom(view, from));
  }

  /** Sets the elements to zero. Later reads see zeros even if the result is not awaited. */
  clear(): Promise<void> {
    return this.#enqueue("write", clearView);
  }

  /**
   * The promise from `setEvent`, which resolves when the data is ready. Reads and `run` wait for it, and views share
   * it.
   */
  get event(): Promise<void> | undefined {
    return this.#view.storage.event;
  }

  /** Makes reads wait for `ready`, and fail if it rejects. Writes do not wait. */
  setEvent(ready: PromiseLike<unknown>): void {
    if (typeof ready?.then !== "function") throw createArgumentError(`setEvent expects a promise, got ${typeof ready}`);
    this.#getLiveView().storage.setEvent(ready);
  }

  /** Removes the event, so that later reads do not wait. */
  clearEvent(): void {
    this.#getLiveView().storage.setEvent(undefined);
  }

  /** Releases this tensor and invalidates its views. Operations that were already called still complete. */
  dispose(): void {
    if (this.#isDisposed) return;
    this.#isDisposed = true;
    if (this.#owner === this) this.#view.storage.release();
  }

  /** Calls `dispose`, for `using` declarations. */
  [Symbol.dispose](): void {
    this.dispose();
  }

  /**
   * Returns the packed bytes without a copy if they are on the host and ready. The caller must not modify them.
   * @internal
   */
  peekBytes(): Uint8Array | undefined {
    const view = this.#getAccessibleView("read");
    if (!(view.storage instanceof HostStorage && view.storage.isReady && isPackedInPlace(view))) return undefined;
    return view.storage.download(view.byteOffset, getViewByteLength(view));
  }

  /**
   * Like `bytes()`, but avoids a copy where possible. The caller must not modify the result.
   * @internal
   */
  borrowBytes(): Promise<Uint8Array> {
    return this.#enqueue("read", convert.borrowPackedBytes);
  }

  /**
   * Like `payloadBytes()`, but avoids a copy where possible. The caller must not modify the result.
   * @internal
   */
  borrowPayload(): Promise<Uint8Array> {
    return this.#enqueue("read", (view) => convert.borrowPackedBytes(getPayloadView(view)));
  }

  /**
   * Returns this tensor labeled with `route`. Ownership moves to the result, so this tensor must not be used again.
   * @internal
   */
  asOutput(route: description.Route): Tensor {
    const view = this.#view;
    return new Tensor(createView(view.storage, view.dtype, view, { route }));
  }

  /**
   * Calls `use` with a `COPY_SRC` buffer that has the packed bytes at `byteOffset`, a multiple of 4. `use` must submit
   * its commands before it returns.
   * @internal
   */
  withGpuWords<T>(use: (buffer: GPUBuffer, byteOffset: number, gpu: GPUDevice) => T): Promise<T> {
    return this.#enqueue("read", (view) => convert.withGpuWords(view, use));
  }

  /**
   * Like `duplicate()`, but the new owner is read-only.
   * @internal
   */
  duplicateReadOnly(): Tensor {
    this.#getLiveView().storage.retain();
    return new Tensor({ ...this.#view, readOnly: true });
  }

  #getLiveView(): View {
    if (this.#isDisposed) throw new TensorspanError("Disposed", `${this} was used after dispose()`);
    if (this.#owner.#isDisposed)
      throw new TensorspanError(
        "Disposed",
        `${this} is a view of a disposed tensor. Call \`duplicate()\` on a view that must outlive its owner.`,
      );
    this.#view.storage.checkAlive();
    return this.#view;
  }

  #getAccessibleView(mode: LockMode): View {
    const view = this.#getLiveView();
    if (view.readOnly && mode !== "read")
      throw createArgumentError(
        `${this} cannot be written because it is read-only. Write to \`await tensor.clone()\` instead.`,
      );
    view.storage.checkLock(mode);
    return view;
  }

  async #enqueue<T>(mode: LockMode, action: (view: View) => MaybePromise<T>): Promise<T> {
    const view = this.#getAccessibleView(mode);
    return view.storage.run(mode, () => action(view));
  }

  #convert(createResult: (view: View) => Promise<View>): Promise<Tensor> {
    return this.#enqueue("read", async (view) => new Tensor(await createResult(view)));
  }

  /**
   * The result of a conversion that changes nothing. Like any conversion result, it is an owner whose data is ready.
   */
  #shareStorage(): Promise<Tensor> {
    return this.#enqueue("read", (view) => {
      view.storage.retain();
      return new Tensor(view);
    });
  }
}

export function disposeAll(tensors: Iterable<Tensor>): void {
  for (const tensor of tensors) tensor.dispose();
}
