import { TensorspanError } from "../../core/error.js";
import type { Plane } from "../description.js";
import { STAGING_BYTES, STREAM_CHUNK_BYTES, withStagingArea } from "./staging.js";

/** Converts the NV12 or I420 `planes` in `source` to packed RGB in `target`, one chunk of rows at a time. */
export function yuvToRgb(
  source: Uint8Array,
  planes: readonly Plane[],
  coefficients: Int32Array,
  target: Uint8Array,
): Promise<void> {
  const [height = 0, width = 0] = (planes[0] as Plane).shape;
  const strides = Uint32Array.from(planes, (plane) => plane.strides[0] as number);
  const bytesPerRow = Math.max(
    3 * width,
    strides.reduce((sum, stride) => sum + stride),
  );
  const chunkRows = Math.min(height, 2 * Math.ceil(STREAM_CHUNK_BYTES / bytesPerRow));
  if (chunkRows * bytesPerRow > STAGING_BYTES) {
    throw new TensorspanError(
      "LimitExceeded",
      `toRgb supports rows of at most ${STAGING_BYTES / 2} bytes, got ${bytesPerRow}`,
    );
  }
  return withStagingArea((staging) => {
    for (let firstRow = 0; firstRow < height; firstRow += chunkRows) {
      const rowCount = Math.min(chunkRows, height - firstRow);
      let end = 0;
      const offsets = Uint32Array.from(planes, ({ role, byteOffset, strides: [stride = 0] }) => {
        const firstPlaneRow = role === "Y" ? firstRow : firstRow / 2;
        const planeRowCount = role === "Y" ? rowCount : Math.ceil(rowCount / 2);
        const start = byteOffset + firstPlaneRow * stride;
        staging.input.set(source.subarray(start, start + planeRowCount * stride), end);
        end += planeRowCount * stride;
        return end - planeRowCount * stride;
      });
      staging.kernels.yuvToRgb(width, rowCount, offsets, strides, coefficients);
      target.set(staging.output.subarray(0, rowCount * width * 3), firstRow * width * 3);
    }
  });
}
