import assert from "node:assert/strict";
import { after, test } from "node:test";
import { openPage } from "../support/browser.mjs";
import { caseGroups } from "./operators/cases.mjs";
import { collectFailuresInPage } from "./operators/page.mjs";

const { page, close } = await openPage();
after(close);

for (const [name, groupCases] of caseGroups) {
  test(`the ${name} cases match the reference on WebGPU`, async () => {
    assert.deepEqual(await collectFailuresInPage(page, groupCases, { device: "webgpu" }), []);
  });
}
