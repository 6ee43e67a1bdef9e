// Tracks the memory of each wasm instance that is created after this import, since the package does not expose them.
const memories = [];
const { instantiate } = WebAssembly;
WebAssembly.instantiate = async (module, imports) => {
  const instance = await instantiate(module, imports);
  memories.push(instance.exports.memory ?? imports.host.memory);
  return instance;
};

/** Returns the total size of those memories. Wasm memory never shrinks, so this is also their peak. */
export const getReservedBytes = () => memories.reduce((sum, { buffer }) => sum + buffer.byteLength, 0);
