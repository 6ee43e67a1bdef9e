/** Runs `collectFailures` of run-cases.mjs in a Playwright `page` that is served from the repository. */
export function collectFailuresInPage(page, cases, options) {
  return page.evaluate(
    async (json) => {
      const { collectFailures } = await import("/tests/onnx/operators/run-cases.mjs");
      return collectFailures(await import("tensorspan"), ...JSON.parse(json));
    },
    // Playwright transfers one string much faster than thousands of objects.
    JSON.stringify([cases, options]),
  );
}
