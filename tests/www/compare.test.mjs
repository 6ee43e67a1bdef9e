import assert from "node:assert/strict";
import { after, describe, test } from "node:test";
import { encodeGguf, encodeSafetensors, Metadata, Tensor } from "tensorspan";
import { createTensor } from "../support/models.mjs";
import { getButton, pickFiles, readStatistic, readTableRows, startInspector } from "./support.mjs";

const { openPage, hostFile, close } = await startInspector();

describe("the Compare tab", () => {
  after(close);

  test("marks where two templates differ, and clears the comparison when its link does", async (t) => {
    const encodeModel = (role) =>
      encodeGguf(
        { w: createTensor([1]) },
        { metadata: Metadata.from([["template", `${"{{ m }} ".repeat(200)}<${role}>`]]) },
      );
    const model = hostFile("a.gguf", await encodeModel("user"));
    const page = await openPage(t, {
      model,
      tab: "compare",
      compare: hostFile("b.gguf", await encodeModel("assistant")),
    });
    assert.deepEqual(
      [await page.locator("del").textContent(), await page.locator("ins").textContent()],
      ["user", "assistant"],
    );
    await page.evaluate(
      (hash) => void Object.assign(location, { hash }),
      `${new URLSearchParams({ model, tab: "compare" })}`,
    );
    await page.locator("del").waitFor({ state: "detached" });
    assert.equal(await page.getByLabel("The other model").inputValue(), "");
  });

  test("compares a chat_template.jinja with the template of a GGUF", async (t) => {
    const tensors = { w: createTensor([1]) };
    const prefix = "{{ m }} ".repeat(20);
    const metadata = Metadata.from([
      ["general.name", "a"],
      ["tokenizer.chat_template", `${prefix}user`],
    ]);
    const model = hostFile("template.gguf", await encodeGguf(tensors, { metadata }));
    const page = await openPage(t, { model, tab: "compare" });
    const files = { "b.safetensors": await encodeSafetensors(tensors), "chat_template.jinja": `${prefix}assistant` };
    await pickFiles(page, "Choose its files", files);
    assert.equal(await page.locator("ins").textContent(), "assistant");
    assert.equal((await readTableRows(page, "Metadata that differs"))[0][0], "tokenizer.chat_template");
  });

  test("keeps the file menu beside the error of a corrupt file", async (t) => {
    const file = await encodeSafetensors({ w: createTensor([4]) });
    const page = await openPage(t, { model: hostFile("a.safetensors", file), tab: "compare" });
    await pickFiles(page, "Choose its files", { "b.safetensors": file, "corrupt.safetensors": file.subarray(0, 20) });
    await page.getByLabel("Its file").selectOption("corrupt.safetensors");
    await page.getByRole("alert").waitFor();
    await page.getByLabel("Its file").selectOption("b.safetensors");
    assert.equal(await readStatistic(page, "In both"), "1");
  });

  test("keeps the errors so far when a read fails, and resumes", async (t) => {
    // Each tensor is larger than half of a prefetched batch, so the two are read separately.
    const large = Tensor.zeros([9 << 20], { dtype: "uint8" });
    const encodeModel = (value) => encodeSafetensors({ a: Tensor.from([value]), b: large, c: large });
    const model = hostFile("large-a.safetensors", await encodeModel(4));
    const otherFile = await encodeModel(5);
    const page = await openPage(t, { model, tab: "compare", compare: hostFile("large-b.safetensors", otherFile) });
    await page.getByText("B is large-b.safetensors").waitFor();
    let isFailing = true;
    await page.route("**/large-b.safetensors", async (route) => {
      const end = Number((await route.request().headerValue("range"))?.split("-")[1]);
      const headers = { "access-control-allow-origin": "*" };
      return isFailing && end >= otherFile.length - 1 ? route.fulfill({ status: 404, headers }) : route.continue();
    });
    await getButton(page, /^Compare values/).click();
    await getButton(page, "Resume").waitFor();
    assert.equal((await readTableRows(page, "Tensors that differ"))[0][3], "25%");
    isFailing = false;
    await getButton(page, "Resume").click();
    assert.equal(await readStatistic(page, "Other values"), "1");
  });
});
