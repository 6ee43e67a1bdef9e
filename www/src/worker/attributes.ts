// Formats the attributes of an ONNX node for display.
import type { OnnxAttribute, OnnxNodeInfo, Tensor } from "tensorspan";
import { formatCount } from "../../../analysis/format.js";
import { formatValue } from "../../../analysis/metadata.js";

const MAX_SHOWN_ITEMS = 32;

/** The members of `TensorProto.DataType`, under the package's names. */
const ELEMENT_TYPES = `undefined float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64
  complex64 complex128 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4 float4_e2m1fn
  float8_e8m0fnu uint2 int2 float6_e2m3fn float6_e3m2fn`.split(/\s+/);

/** The integer attributes that are enums: a pattern for `operator.attribute`, and the name of each value. */
const ENUMS: [pattern: RegExp, names: string[]][] = [
  [/^(Bit)?Cast\.to$|\.(dtype|output_(d|data)?type|stash_type|(softmax_)?precision)$/, ELEMENT_TYPES],
  [/\.accuracy_level$/, ["unset", "float32", "float16", "bfloat16", "int8"]],
  [/^MatMulBnb4\.quant_type$/, ["FP4", "NF4"]],
  [/^Attention\.qk_matmul_output_mode$/, ["QK", "after softcap", "after softcap and bias", "after softmax"]],
  [/^TreeEnsemble\.aggregate_function$/, ["AVERAGE", "SUM", "MIN", "MAX"]],
  [/^TreeEnsemble\.post_transform$/, ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]],
  [
    /^TreeEnsemble\.nodes_modes$/,
    ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER"],
  ],
];

type FormatItem = (item: unknown) => string;

/** Formats nested arrays, of which the outermost has `totalCount` items before truncation. */
function formatList(value: unknown, formatItem: FormatItem, totalCount?: number): string {
  if (!Array.isArray(value)) return formatItem(value);
  const items = value.slice(0, MAX_SHOWN_ITEMS).map((item) => formatList(item, formatItem));
  const count = totalCount ?? value.length;
  return `[${[...items, ...(count > items.length ? [`… ${formatCount(count)} in all`] : [])].join(", ")}]`;
}

async function formatTensor(tensor: Tensor, formatItem: FormatItem): Promise<string> {
  if (tensor.numel === 0) return "[]";
  if (tensor.numel <= MAX_SHOWN_ITEMS) return formatList(await tensor.toNested(), formatItem);
  return formatList(await tensor.reshape([-1]).slice([0, MAX_SHOWN_ITEMS]).toNested(), formatItem, tensor.numel);
}

async function formatAttribute(opType: string, name: string, attribute: OnnxAttribute): Promise<string> {
  const { type, value } = attribute;
  if (value === undefined)
    return type === "tensor" ? "(a large tensor)" : type === "graph" ? "(a subgraph)" : "(not shown)";
  const elementType = type === "tensor" ? value.dtype : type;
  const enumNames = elementType.includes("int")
    ? ENUMS.find(([pattern]) => pattern.test(`${opType}.${name}`))?.[1]
    : [];
  const numberType = elementType.includes("float") && elementType !== "float64" ? "float32" : elementType;
  const formatItem: FormatItem = (item) => {
    const enumName = enumNames?.[Number(item)];
    return enumName ? `${enumName} (${item})` : formatValue(item, numberType, type === "strings");
  };
  if (type !== "tensor") return formatList(value, formatItem);
  // The type of a `Constant` is shown as that of its output.
  return `${opType === "Constant" ? "" : `${value.dtype} `}${await formatTensor(value, formatItem)}`;
}

export const formatAttributes = ({ opType, attributes }: OnnxNodeInfo): Promise<[name: string, text: string][]> =>
  Promise.all(
    Object.entries(attributes).map(async ([name, attribute]) => [name, await formatAttribute(opType, name, attribute)]),
  );
