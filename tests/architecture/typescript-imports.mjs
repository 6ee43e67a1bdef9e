// Resolves the import specifiers of TypeScript files.
import path from "node:path";

const COMMENT_LINE = /^\s*(\/\/|\/?\*).*/gm;
const SPECIFIER = /^(?:(?:import|export)\b[^;"]*?\bfrom|import) "(.+?)"|\bimport\("(.+?)"\)/gm;

/**
 * Lists the imports among `sources`, which map paths to formatted text, as `{ from, to, isDependency }`. Type-only
 * imports, re-exports and dynamic imports count. `aliases` maps a bare specifier to the files that it can denote.
 */
export function listTypeScriptImports(sources, aliases = {}) {
  return Object.entries(sources).flatMap(([from, text]) =>
    [...text.replace(COMMENT_LINE, "").matchAll(SPECIFIER)].flatMap((match) => {
      const specifier = match[1] ?? match[2];
      const stem = path.posix.join(path.posix.dirname(from), specifier).replace(/\.(js|tsx?)$/, "");
      const candidates = specifier.startsWith(".") ? [`${stem}.ts`, `${stem}.tsx`] : (aliases[specifier] ?? []);
      return candidates.filter((to) => to in sources).map((to) => ({ from, to, isDependency: true }));
    }),
  );
}
