// Compares the distributions that logits define. This file has no imports, so that a page can load it directly.

export function computeLogSoftmax(logits) {
  const max = Math.max(...logits);
  const logSum = max + Math.log(logits.reduce((sum, logit) => sum + Math.exp(logit - max), 0));
  return Array.from(logits, (logit) => logit - logSum);
}

/** Returns the mean of KL(expected, actual) over two lists of rows of logits. */
export function computeMeanKlDivergence(expectedRows, actualRows) {
  const divergences = expectedRows.map((row, index) => {
    const actual = computeLogSoftmax(actualRows[index]);
    return computeLogSoftmax(row).reduce((sum, expected, id) => sum + Math.exp(expected) * (expected - actual[id]), 0);
  });
  return divergences.reduce((sum, divergence) => sum + divergence) / divergences.length;
}

/** Returns the rows at `positions` of the flat `values`, as arrays of `rowLength` elements. */
export function selectRows(values, rowLength, positions) {
  return positions.map((position) => [...values.subarray(position * rowLength, (position + 1) * rowLength)]);
}
