// Ranks the scores of a model's output, and names them with the labels of its `config.json`.
import { Tensor, tensorStats } from "tensorspan";
import type { JsonObject } from "../../../../analysis/model.js";
import { runOperator } from "../../../../analysis/operators.js";

const TOP_K = 5;
const MAX_ROW_COUNT = 256;
const PROBABILITY_SUM_TOLERANCE = 0.01;

/** Returns the shape of `tensor` without its trailing axes of size 1, which a convolutional classifier keeps. */
const getScoreShape = ({ shape }: Tensor) => shape.slice(0, shape.findLastIndex((size) => size !== 1) + 1);

/** Views the first `MAX_ROW_COUNT` rows of scores as a float32 matrix. */
async function toScoreMatrix(tensor: Tensor): Promise<Tensor> {
  const matrix = (await tensor.contiguous()).reshape([-1, getScoreShape(tensor).at(-1) as number]);
  return matrix.slice([0, Math.min(matrix.shape[0] as number, MAX_ROW_COUNT)]).cast("float32");
}

async function findTopScores(matrix: Tensor, count: number) {
  const k = Tensor.from([BigInt(Math.min(count, matrix.shape[1] as number))]);
  const outputs = await runOperator("TopK", [matrix, k], { outputCount: 2 });
  const [values, indices] = (await Promise.all(outputs.map((output) => output.toNested()))) as [number[][], bigint[][]];
  return values.map((row, rowIndex) => row.map((value, rank) => ({ index: Number(indices[rowIndex]?.[rank]), value })));
}

/** If `tensor` has one row of scores for each batch item, returns each row's greatest values with their indices. */
export async function rankScores(tensor: Tensor) {
  const innerSizes = getScoreShape(tensor).slice(1, -1);
  const isScores = tensor.numel > 1 && innerSizes.every((size) => size === 1) && !tensor.dtype.startsWith("complex");
  return isScores ? findTopScores(await toScoreMatrix(tensor), TOP_K) : [];
}

async function toProbabilities(matrix: Tensor, isMultiLabel: boolean): Promise<Tensor> {
  const { min, max, mean } = await tensorStats(matrix);
  const sumsToOne = Math.abs(mean * (matrix.shape[1] as number) - 1) < PROBABILITY_SUM_TOLERANCE;
  if (min >= 0 && max <= 1 && (isMultiLabel || sumsToOne)) return matrix;
  return (await runOperator(isMultiLabel ? "Sigmoid" : "Softmax", [matrix]))[0];
}

/**
 * Returns the most probable labels of each batch item, from the first output that has a score for each label of
 * `id2label`. An output of `[batch, positions, labels]` has one row for each position, with its best label.
 */
export async function predictLabels(outputs: Record<string, Tensor>, config: JsonObject = {}) {
  const labels: JsonObject = Object(config.id2label);
  const labelCount = Object.keys(labels).length;
  const tensor = Object.values(outputs).find((output) => {
    const shape = getScoreShape(output);
    return output.dtype.includes("float") && output.numel > 0 && shape.length <= 3 && shape.at(-1) === labelCount;
  });
  if (!tensor) return [];
  const [, positionCount = 1] = getScoreShape(tensor).slice(0, -1);
  const isMultiLabel = config.problem_type === "multi_label_classification";
  const probabilities = await toProbabilities(await toScoreMatrix(tensor), isMultiLabel);
  const rows = await findTopScores(probabilities, positionCount > 1 ? 1 : TOP_K);
  return rows.flatMap((scores, row) =>
    scores.map(({ index, value }) => ({
      item: Math.floor(row / positionCount),
      position: positionCount > 1 ? row % positionCount : undefined,
      label: String(labels[index] ?? index),
      probability: value,
    })),
  );
}
