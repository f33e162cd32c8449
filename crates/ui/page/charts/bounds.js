// Reads the bounds out of what a check says that it expects.

const FIGURE = String.raw`(-?[\d,]*\.?\d+(?:e[-+]?\d+)?)`;
const FORMS = [
  ["between # and #", (low, high) => ({ low, high })],
  [">=? #", (low) => ({ low })],
  ["<=? #", (high) => ({ high })],
  ["= #", (only) => ({ low: only, high: only })],
  ["no failing rows", () => ({ high: 0, unit: "failing rows" })],
  ["at most #% of rows failing", () => ({ unit: "failing rows" })],
  ["at most #% missing", (high) => ({ high: high / 100, unit: "share missing" })],
  ["at most # seconds old", (high) => ({ high: high / 3600, per: 3600, unit: "hours old" })],
  ["about #% missing", (usual) => ({ usual: usual / 100, unit: "share missing" })],
  ["about # rows?", (usual) => ({ usual, unit: "rows" })],
].map(([form, read]) => [new RegExp(`^${form.replaceAll("#", FIGURE)}$`, "i"), read]);

/** Whichever of `low`, `high`, `usual` and `unit` it gives. Divided by `per`, an observed value is in that unit. */
export function bounds(expected) {
  for (const [form, read] of FORMS) {
    const found = form.exec(expected);
    if (found) return read(...found.slice(1).map((figure) => Number(figure.replaceAll(",", ""))));
  }
  return {};
}
