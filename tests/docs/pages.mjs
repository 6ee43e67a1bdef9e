// Parses the manual's pages into headings, code samples and links.
import fs from "node:fs";
import path from "node:path";
import { listFiles, root } from "../../scripts/process.mjs";

const MARKDOWN_ELEMENT = /^( *)(`{3,})(\w*).*\n([\s\S]*?)^\1\2$|^#+ (.*)|\]\(([^)\s]+)\)/gm;

/** Reads `file`, which is absolute or relative to the repository root, with LF line endings. */
export const readText = (file) => fs.readFileSync(path.resolve(root, file), "utf8").replaceAll("\r\n", "\n");

/** Returns the URL fragment that GitHub assigns to `heading`. */
const getAnchor = (heading) =>
  heading
    .toLowerCase()
    .replace(/[^\w -]/g, "")
    .replaceAll(" ", "-");

function parsePage(file, text) {
  const page = { file, anchors: [], samples: [], links: [] };
  let anchor = "";
  for (const [, , fence, language, code, heading, link] of text.matchAll(MARKDOWN_ELEMENT)) {
    if (fence) page.samples.push({ section: `${path.basename(file)}#${anchor}`, language, code });
    if (link) page.links.push(link);
    if (heading) {
      anchor = getAnchor(heading);
      page.anchors.push(page.anchors.includes(anchor) ? `${anchor}-1` : anchor);
    }
  }
  return page;
}

/** Parses the README, the changelog and docs/ of `packageDirectory`, in that order. */
export function parsePages(packageDirectory = root) {
  const docs = listFiles(path.join(packageDirectory, "docs"), ".md").map((file) =>
    path.relative(packageDirectory, file),
  );
  return ["README.md", "CHANGELOG.md", ...docs].map((file) =>
    parsePage(file, readText(path.join(packageDirectory, file))),
  );
}

/** Lists the relative links of `pages` whose file or heading does not exist in `packageDirectory`. */
export function findBrokenLinks(pages, packageDirectory = root) {
  return pages.flatMap(({ file, links }) => {
    const hasTarget = (link) => {
      const [name, anchor] = link.split("#");
      const target = name ? path.join(path.dirname(file), name) : file;
      if (!anchor) return fs.existsSync(path.join(packageDirectory, target));
      return pages.some((page) => page.file === target && page.anchors.includes(anchor));
    };
    return links.filter((link) => !link.startsWith("http") && !hasTarget(link)).map((link) => `${file}: ${link}`);
  });
}
