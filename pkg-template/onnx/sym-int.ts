import { createArgumentError } from "../core/error.js";
import type { SizeExpression, SizeOperator } from "../wasm/runtime.js";

/** A size: a `SymInt`, an integer, or the name of a dynamic dimension. */
export type SizeLike = SymInt | number | string;

type Expression =
  | { kind: "constant"; value: number }
  | { kind: "named"; name: string }
  | { kind: "bounded"; max: SymInt }
  | { kind: "apply"; operator: SizeOperator; lhs: SymInt; rhs: SymInt };

interface OperatorInfo {
  apply(lhs: number, rhs: number): number;
  /** The right identity: the `rhs` for which the result is `lhs`. */
  identity?: number;
  isCommutative?: boolean;
  /** The infix symbol, unless the operator is printed as a function call. */
  infix?: string;
}

const OPERATORS: Record<SizeOperator, OperatorInfo> = {
  add: { apply: (lhs, rhs) => lhs + rhs, identity: 0, isCommutative: true, infix: " + " },
  sub: { apply: (lhs, rhs) => lhs - rhs, identity: 0, infix: " - " },
  mul: { apply: (lhs, rhs) => lhs * rhs, identity: 1, isCommutative: true, infix: "*" },
  floorDiv: { apply: (lhs, rhs) => Math.floor(lhs / rhs), identity: 1 },
  min: { apply: Math.min, isCommutative: true },
  max: { apply: Math.max, isCommutative: true },
};

/** An integer that may be known only when a graph runs. Arithmetic on constants gives constants. */
export class SymInt {
  readonly #expr: Expression;

  private constructor(expr: Expression) {
    this.#expr = expr;
  }

  /** Converts a number to a constant and a string to a named size. A `SymInt` is returned unchanged. */
  static from(size: SizeLike): SymInt {
    if (size instanceof SymInt) return size;
    return typeof size === "string" ? SymInt.named(size) : SymInt.constant(size);
  }

  /** Creates a constant. */
  static constant(value: number): SymInt {
    if (!Number.isSafeInteger(value)) throw createArgumentError(`a size must be an integer, got ${String(value)}`);
    return new SymInt({ kind: "constant", value: value || 0 });
  }

  /** Creates a symbolic size. Sizes with the same `name` are equal. */
  static named(name: string): SymInt {
    if (typeof name !== "string" || name === "") throw createArgumentError("a size's name must be a non-empty string");
    return new SymInt({ kind: "named", name });
  }

  /** Creates a data-dependent size from 0 to `max`, such as a count of matches. Each call returns a distinct size. */
  static bounded(max: SizeLike): SymInt {
    return new SymInt({ kind: "bounded", max: SymInt.from(max) });
  }

  /** The number, if this is a constant. */
  get value(): number | undefined {
    return this.#expr.kind === "constant" ? this.#expr.value : undefined;
  }

  /** Whether this is a constant. */
  get isConstant(): boolean {
    return this.#expr.kind === "constant";
  }

  /** Whether the expression contains a bounded size. */
  get isDataDependent(): boolean {
    const expr = this.#expr;
    return expr.kind === "apply" ? expr.lhs.isDataDependent || expr.rhs.isDataDependent : expr.kind === "bounded";
  }

  /** The `max` of a size that `bounded` created. */
  get bound(): SymInt | undefined {
    return this.#expr.kind === "bounded" ? this.#expr.max : undefined;
  }

  /** The sum. */
  add(other: SizeLike): SymInt {
    return this.#apply("add", other);
  }

  /** The difference. */
  sub(other: SizeLike): SymInt {
    return this.#apply("sub", other);
  }

  /** The product. */
  mul(other: SizeLike): SymInt {
    return this.#apply("mul", other);
  }

  /** The quotient, rounded down. */
  floorDiv(divisor: SizeLike): SymInt {
    if (SymInt.from(divisor).value === 0) throw createArgumentError(`cannot divide the size ${this} by 0`);
    return this.#apply("floorDiv", divisor);
  }

  /** The quotient by a positive `divisor`, rounded up. */
  ceilDiv(divisor: SizeLike): SymInt {
    return this.add(SymInt.from(divisor).sub(1)).floorDiv(divisor);
  }

  /** The remainder of `floorDiv`. */
  mod(divisor: SizeLike): SymInt {
    return this.sub(this.floorDiv(divisor).mul(divisor));
  }

  /** The minimum. */
  min(other: SizeLike): SymInt {
    return this.#apply("min", other);
  }

  /** The maximum. */
  max(other: SizeLike): SymInt {
    return this.#apply("max", other);
  }

  /** Whether the two are the same expression. Different ones may still have equal values in a run. */
  equals(other: SizeLike): boolean {
    const expr = this.#expr;
    const otherExpr = SymInt.from(other).#expr;
    if (expr.kind === "constant") return otherExpr.kind === "constant" && expr.value === otherExpr.value;
    if (expr.kind === "named") return otherExpr.kind === "named" && expr.name === otherExpr.name;
    if (expr.kind !== "apply" || otherExpr.kind !== "apply" || expr.operator !== otherExpr.operator)
      return expr === otherExpr;
    const { lhs, rhs } = otherExpr;
    if (expr.lhs.equals(lhs) && expr.rhs.equals(rhs)) return true;
    return OPERATORS[expr.operator].isCommutative === true && expr.lhs.equals(rhs) && expr.rhs.equals(lhs);
  }

  /** Returns the value for the named `sizes`. A bounded size evaluates to its bound. */
  evaluate(sizes: Readonly<Record<string, number>> = {}): number {
    return this.evaluateWith(sizes, new Map());
  }

  /** The expression, as text. */
  toString(): string {
    const expr = this.#expr;
    if (expr.kind === "constant") return `${expr.value}`;
    if (expr.kind === "named") return expr.name;
    if (expr.kind === "bounded") return `bounded(${expr.max})`;
    const { infix } = OPERATORS[expr.operator];
    const formatOperand = (size: SymInt) => (/ [+-] /.test(`${size}`) ? `(${size})` : `${size}`);
    if (!infix) return `${expr.operator}(${expr.lhs}, ${expr.rhs})`;
    return `${expr.operator === "mul" ? formatOperand(expr.lhs) : expr.lhs}${infix}${formatOperand(expr.rhs)}`;
  }

  /** Like `evaluate`, with the values of some bounded sizes. @internal */
  evaluateWith(sizes: Readonly<Record<string, number>>, boundedSizes: ReadonlyMap<SymInt, number>): number {
    const expr = this.#expr;
    const evaluate = (size: SymInt) => size.evaluateWith(sizes, boundedSizes);
    if (expr.kind === "constant") return expr.value;
    if (expr.kind === "bounded") return boundedSizes.get(this) ?? evaluate(expr.max);
    if (expr.kind === "apply")
      return SymInt.constant(evaluate(expr.lhs)).#apply(expr.operator, evaluate(expr.rhs)).value as number;
    if (!Object.hasOwn(sizes, expr.name)) throw createArgumentError(`the size "${expr.name}" has no value`);
    return sizes[expr.name] as number;
  }

  /** Converts to the compiler's form, in which a bounded size is its index in `boundedSizes`. @internal */
  toExpression(boundedSizes: readonly SymInt[]): SizeExpression {
    const expr = this.#expr;
    if (expr.kind === "constant") return { constant: expr.value };
    if (expr.kind === "named") return { named: expr.name };
    if (expr.kind === "bounded")
      return { extent: boundedSizes.includes(this) ? boundedSizes.indexOf(this) : boundedSizes.length };
    return { apply: [expr.operator, expr.lhs.toExpression(boundedSizes), expr.rhs.toExpression(boundedSizes)] };
  }

  #apply(operator: SizeOperator, other: SizeLike): SymInt {
    const rhs = SymInt.from(other);
    const { apply, identity, isCommutative } = OPERATORS[operator];
    if (this.value !== undefined && rhs.value !== undefined) return SymInt.constant(apply(this.value, rhs.value));
    if (identity !== undefined && rhs.value === identity) return this;
    if (identity !== undefined && isCommutative && this.value === identity) return rhs;
    return new SymInt({ kind: "apply", operator, lhs: this, rhs });
  }
}
