// Runs the media parsers in wasm, and limits the memory that their instances retain.
import type { Glue, WasmInstance } from "../core/wasm.js";
import type { SourceReader } from "../source/open.js";
import { runParser } from "../source/parser.js";
import type * as bindings from "../wasm/image.js";

/** The exports that the image and audio modules share. */
type MediaGlue = Glue & Pick<typeof bindings, "MediaFile">;

/** The maximum byte count that is copied into wasm memory at once. */
const MAX_SUPPLY_BYTES = 1 << 20;
/** Wasm memory never shrinks, so an instance that exceeds this size is released to the garbage collector. */
const MAX_RETAINED_BYTES = 64 << 20;

/** Retires `instance` if its memory exceeds `MAX_RETAINED_BYTES`. The next call then creates a new instance. */
export function retireIfLarge(instance: WasmInstance<Glue>): void {
  if (instance.memory.buffer.byteLength > MAX_RETAINED_BYTES) instance.retire();
}

/** Supplies `prefix`, and then calls `step` and supplies the bytes that it requests until it returns a result. */
export async function runMediaParser<G extends MediaGlue, T>(
  source: SourceReader,
  wasm: WasmInstance<G>,
  prefix: Uint8Array,
  step: (glue: G, file: bindings.MediaFile) => bindings.ParseStep<T>,
): Promise<T> {
  const file = wasm.call((glue) => new glue.MediaFile());
  try {
    const parser = { supply: file.supply.bind(file), advance: () => step(wasm.glue, file) };
    return await runParser(wasm, parser, source, { prefix, maxSupplyBytes: MAX_SUPPLY_BYTES });
  } finally {
    wasm.free(file);
    retireIfLarge(wasm);
  }
}
