import type { Runtime } from "../runtime/module.js";
import type { SourceReader } from "../source/open.js";
import { runParser } from "../source/parser.js";

/** Bounds the wasm memory that parsing a file in host memory takes. */
const MAX_SUPPLY_BYTES = 64 << 10;

/** Adds the files of the main graph's weights to the total of `onProgress`, without a request. */
async function declareWeightFiles(runtime: Runtime, reader: SourceReader, header: Uint8Array): Promise<void> {
  const endsByLocation = new Map<string, number>();
  for (const [, tensor] of runtime.call((glue) => glue.listModel(header), reader.name).initializers) {
    if (!tensor || !("range" in tensor.data)) continue;
    const { location, offset, length } = tensor.data.range;
    endsByLocation.set(location, Math.max(endsByLocation.get(location) ?? 0, offset + length));
  }
  for (const [location, end] of endsByLocation) {
    // A file that cannot be opened is an error only when its weights are read.
    const file = location ? await reader.openSibling(location).catch(() => undefined) : reader;
    file?.declareSize(end);
  }
}

/** Reads a model's graph without its weights, from `contents` if the file is in memory and otherwise by range. */
export async function readHeader(runtime: Runtime, reader: SourceReader, contents?: Uint8Array): Promise<Uint8Array> {
  const limits = await reader.getLimits();
  const parser = runtime.call((glue) => new glue.ModelHeaderParser(limits));
  try {
    const options = contents && { prefix: contents, fileSize: contents.length, maxSupplyBytes: MAX_SUPPLY_BYTES };
    const header = await runParser(runtime, parser, reader, options);
    if (reader.reportsProgress) await declareWeightFiles(runtime, reader, header);
    return header;
  } finally {
    runtime.free(parser);
  }
}
