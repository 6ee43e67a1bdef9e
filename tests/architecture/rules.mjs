// The rules that an import graph must satisfy. An import is `{ from, to, isDependency }`.

/**
 * Describes each import that does not point to its own layer or to a lower tier. `tiers` lists the layers, as path
 * prefixes, from the lowest tier to the highest. Layers of one tier must not import each other.
 */
export function findLayerViolations(imports, tiers) {
  const layers = tiers.flatMap((prefixes, tier) => prefixes.map((prefix) => ({ prefix, tier })));
  const getLayer = (file) => {
    const layer = layers.find(({ prefix }) => file.startsWith(prefix));
    if (!layer) throw new Error(`${file} belongs to no layer. Add its directory to the layer order`);
    return layer;
  };
  const violations = imports.filter(
    ({ from, to }) => getLayer(from) !== getLayer(to) && getLayer(from).tier <= getLayer(to).tier,
  );
  return [...new Set(violations.map(({ from, to }) => `${from} -> ${to}`))].sort();
}

/** Returns the shortest path from `start` back to itself, by breadth-first search, or `undefined` if there is none. */
function findShortestCycle(dependencies, start) {
  const paths = new Map([[start, [start]]]);
  for (const [file, path] of paths) {
    for (const dependency of dependencies.get(file) ?? []) {
      if (dependency === start) return path;
      if (!paths.has(dependency)) paths.set(dependency, [...path, dependency]);
    }
  }
  return undefined;
}

/** Describes import cycles, such that each file that is part of any cycle appears in at least one. */
export function findCycles(imports) {
  const dependencies = new Map();
  for (const { from, to, isDependency } of imports) {
    if (isDependency) dependencies.set(from, (dependencies.get(from) ?? new Set()).add(to));
  }
  const cycles = [];
  for (const file of [...dependencies.keys()].sort()) {
    const cycle = cycles.some((known) => known.includes(file)) ? undefined : findShortestCycle(dependencies, file);
    if (cycle) cycles.push(cycle);
  }
  return cycles.map((cycle) => [...cycle, cycle[0]].join(" -> "));
}
