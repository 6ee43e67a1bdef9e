import { TensorsContainer } from "../checkpoint/container.js";
import type { RangeReader, TableRow } from "../checkpoint/table.js";
import { getElementBytes } from "../tensor/dtype.js";
import { countElements } from "../tensor/layout.js";
import type { TensorInfo } from "../wasm/runtime.js";
import type { ModelFiles } from "./files.js";
import type { PendingEdits } from "./pending-edits.js";

/** Returns a snapshot of the initializers, which later edits do not affect. */
export function createInitializerContainer(edits: PendingEdits, files: ModelFiles): TensorsContainer {
  // Rows that share a reader are read together.
  const readers = new Map<string, RangeReader>();
  const getData = (tensor: TensorInfo): TableRow["data"] => {
    if ("bytes" in tensor.data) return tensor.data.bytes;
    const addedBytes = edits.getAddedBytes(tensor);
    if (addedBytes) return async () => addedBytes;
    const { location, offset, length } = tensor.data.range;
    const file = readers.get(location) ?? { isBorrowed: true, readRanges: (...call) => files.read(location, ...call) };
    readers.set(location, file);
    return { file, offset, length };
  };
  const rows = edits.listInitializers().map(([name, tensor]) => {
    const { dtype, shape } = tensor;
    const bytes = Math.ceil(countElements(shape) * getElementBytes(dtype));
    return { name, dtype, shape: [...shape], bytes, data: getData(tensor) };
  });
  return TensorsContainer.fromTable(rows, files.name);
}
