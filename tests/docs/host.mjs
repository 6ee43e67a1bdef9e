// Runtime support for the samples, in Node or in a page.

/** Patches `fetch` so that a request to another origin goes to `serverUrl`, with only the last segment of its path. */
export function redirectRequestsTo(serverUrl) {
  const { fetch } = globalThis;
  globalThis.fetch = (input, options) => {
    const { origin, pathname } = new URL(input, serverUrl);
    return fetch(origin === serverUrl ? input : `${serverUrl}/${pathname.split("/").at(-1)}`, options);
  };
}

export function assertSame(actual, expected) {
  const replacer = (_, value) =>
    typeof value === "bigint" ? `${value}n` : ArrayBuffer.isView(value) ? [...value] : value;
  const [actualJson, expectedJson] = [actual, expected].map((value) => JSON.stringify(value, replacer));
  if (actualJson !== expectedJson) throw new Error(`expected ${expectedJson}, got ${actualJson}`);
}

/** Asserts the values in one sample's comments. A named dimension must have the same size throughout the sample. */
export class CommentAssertions {
  #sizes = {};
  checkedCount = 0;

  assertEqual(actual, expected) {
    assertSame(actual, expected);
    this.checkedCount++;
  }

  assertTensorType({ dtype, shape }, expectedType, sizes) {
    for (const [axis, size] of sizes.entries()) this.#sizes[size] ??= /^\d+$/.test(size) ? Number(size) : shape[axis];
    this.assertEqual([dtype, shape], [expectedType, sizes.map((size) => this.#sizes[size])]);
  }
}
