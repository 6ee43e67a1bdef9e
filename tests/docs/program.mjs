// Turns a sample into a program: its setup code, and an assertion for each comment that states a value.
import * as tensorspan from "tensorspan";

/** A one-line statement with a trailing comment. Captures the first declared name or the expression, and the comment. */
const COMMENTED_STATEMENT = /^\s*(?:(?:const|let) [{[]? ?(\w+).*|(\S.*)); \/\/ (.*)$/;
const TENSOR_TYPE = /^(?:a view, )?((?:u?int|b?float|i?q)\d\w*|bool) \[([\w, ]*)\]$/;
const LITERAL = /^(true|false|-?[\d.]+n?|".*"|\[[-\d.n, ]*\]|\[".*\]|\{ \w+: .*\})$/;

function generateAssertion(value, comment) {
  const [, dtype, sizes] = TENSOR_TYPE.exec(comment) ?? [];
  if (dtype) return `assertions.assertTensorType(${value}, "${dtype}", ${JSON.stringify(sizes.match(/\w+/g) ?? [])});`;
  if (/^\w+Array$/.test(comment)) return `assertions.assertEqual((${value}).constructor.name, "${comment}");`;
  return LITERAL.test(comment) ? `assertions.assertEqual(${value}, ${comment});` : undefined;
}

/** Prepends `before` to `code`. If `code` has no import, every export of the package is imported too. */
export function addPrelude(code, { before = "" }) {
  const imports = /^import /m.test(code) ? "" : `import { ${Object.keys(tensorspan)} } from "tensorspan";`;
  return `${imports}\n${before}\n${code}`;
}

/** Returns TypeScript that throws unless every assertion runs and passes. `hostModuleUrl` locates host.mjs. */
export function generateProgram(code, setting, hostModuleUrl) {
  let assertionCount = 0;
  const lines = code.split("\n").map((line) => {
    const [, name, expression, comment] = COMMENTED_STATEMENT.exec(line) ?? [];
    const assertion = comment && generateAssertion(name ?? expression, comment);
    if (!assertion) return line;
    assertionCount++;
    return name ? `${line}\n${assertion}` : assertion;
  });
  return `import { CommentAssertions, assertSame } from "${hostModuleUrl}";
    const assertions = new CommentAssertions(), printed = [], console = { log: (...values) => printed.push(values) };
    ${addPrelude(lines.join("\n"), setting)}
    ${setting.after ?? ""}
    if (assertions.checkedCount < ${assertionCount}) throw new Error("a statement whose comment states a value was never executed");`;
}
