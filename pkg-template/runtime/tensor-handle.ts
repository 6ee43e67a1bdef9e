import type { TensorType } from "../tensor/description.js";
import type { Tensor } from "../tensor/tensor.js";

/** A tensor as the Rust runtime holds it. It may still be under construction. */
export class TensorHandle {
  value: Tensor | Promise<Tensor>;
  /** Whether `release` disposes of the tensor, which is false for one that the caller owns. */
  isOwned: boolean;

  constructor(value: Tensor | Promise<Tensor>, isOwned = true) {
    this.value = value;
    this.isOwned = isOwned;
    // A rejection is reported by the host, which waits for `value` as well.
    if (value instanceof Promise) value.then((tensor) => (this.value = tensor)).catch(() => {});
  }

  /** Calls `action` with the tensor: synchronously if it exists, and otherwise once it is created. */
  use<T>(action: (tensor: Tensor) => T | Promise<T>): T | Promise<T> {
    return this.value instanceof Promise ? this.value.then(action) : action(this.value);
  }

  getType(): [TensorType["dtype"], TensorType["shape"]] {
    const { dtype, shape } = this.value as Tensor;
    return [dtype, shape];
  }

  release(): void {
    if (this.isOwned) this.use((tensor) => tensor.dispose())?.catch(() => {});
  }
}
