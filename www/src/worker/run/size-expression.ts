// Evaluates the arithmetic that exporters write as the name of a dimension, such as `height // 8`.

/** The operators by ascending precedence. `x` is Optimum's multiplication, and division rounds down. */
const OPERATOR_LEVELS: Record<string, (lhs: number, rhs: number) => number>[] = [
  { "+": (lhs, rhs) => lhs + rhs, "-": (lhs, rhs) => lhs - rhs },
  {
    "*": (lhs, rhs) => lhs * rhs,
    x: (lhs, rhs) => lhs * rhs,
    "/": (lhs, rhs) => Math.floor(lhs / rhs),
    "//": (lhs, rhs) => Math.floor(lhs / rhs),
  },
];
/** Bounds the recursion. */
const MAX_TOKEN_COUNT = 100;

/** Returns NaN if `text` is not an expression, or if `getSize` returns NaN for one of its names. */
export function evaluateSizeExpression(text: string, getSize: (name: string) => number): number {
  const tokens = [...(text.replaceAll("floor(", "(").match(/\w+|\/\/|\S/g) ?? [])];
  if (tokens.length < 3 || tokens.length > MAX_TOKEN_COUNT) return NaN;
  const parseOperand = (): number => {
    const token = tokens.shift() ?? "";
    if (token !== "(") return /^\d+$/.test(token) ? Number(token) : getSize(token);
    const value = parseLevel(0);
    return tokens.shift() === ")" ? value : NaN;
  };
  const parseLevel = (level: number): number => {
    const operators = OPERATOR_LEVELS[level];
    if (!operators) return parseOperand();
    let value = parseLevel(level + 1);
    while (Object.hasOwn(operators, tokens[0] ?? "")) {
      value = operators[tokens.shift() as string]?.(value, parseLevel(level + 1)) ?? NaN;
    }
    return value;
  };
  const value = parseLevel(0);
  return tokens.length === 0 ? value : NaN;
}
