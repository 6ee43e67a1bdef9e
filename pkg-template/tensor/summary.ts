import { formatList } from "./layout.js";
import { getPixelFormat } from "./planes.js";
import { getTile, isContiguous, type View } from "./view.js";

/** Formats a one-line description of `view` for logs and error messages. */
export function summarizeView(view: View, isDisposed: boolean): string {
  const { semantic, route } = view;
  const tile = getTile(view);
  const fields = [
    `${view.dtype} ${formatList(view.shape)}`,
    view.storage.device,
    view.axes?.join(""),
    tile ? `tiled ${formatList(tile)}` : (getPixelFormat(view) ?? semantic?.kind),
    !tile && !isContiguous(view) && `strides ${formatList(view.strides)}`,
    view.byteOffset !== 0 && `offset ${view.byteOffset}`,
    route && `output ${JSON.stringify(route.name)}`,
    view.readOnly && "read-only",
    isDisposed && "disposed",
  ];
  return `Tensor(${fields.filter(Boolean).join(", ")})`;
}
