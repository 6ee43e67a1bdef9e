import assert from "node:assert/strict";
import { test } from "node:test";
import { findBrokenLinks, parsePages } from "./pages.mjs";

const pages = parsePages();

test("each relative link in the manual resolves to a file and a heading", () => {
  assert.deepEqual(findBrokenLinks(pages), []);
});

test("the README links to every page", () => {
  const [readme, ...otherPages] = pages;
  const unlinkedFiles = otherPages.map(({ file }) => file).filter((file) => !readme.links.includes(file));
  assert.deepEqual(unlinkedFiles, []);
});
