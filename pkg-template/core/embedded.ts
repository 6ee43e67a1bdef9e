/** A wasm file that is embedded in JavaScript, as consecutive chunks that are each gzipped and base64-encoded. */
export type EmbeddedWasm = readonly string[];

function decodeChunk(chunk: string): Promise<Blob> {
  const text = atob(chunk);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).blob();
}

export async function compileEmbedded(chunks: EmbeddedWasm): Promise<WebAssembly.Module> {
  return WebAssembly.compile(await new Blob(await Promise.all(chunks.map(decodeChunk))).arrayBuffer());
}
