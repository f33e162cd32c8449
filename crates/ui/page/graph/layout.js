// Places assets from left to right, and finds their relatives.

import dagre from "../vendor/dagre/dagre.esm.js";

/** Dagre routes edges well, but needs a second for 500 nodes. Above this many, they are set in plain columns. */
const ROUTED = 40;
const CARD = { width: 212, height: 54 };
const MARGIN = 28;

/** For each name, the assets that it reads and those that read it. */
export function relatives(assets) {
  const all = new Map(assets.map(({ name }) => [name, { upstream: [], downstream: [] }]));
  for (const { name, upstream } of assets) {
    for (const input of upstream.filter((input) => all.has(input))) {
      all.get(name).upstream.push(input);
      all.get(input).downstream.push(name);
    }
  }
  return all;
}

/** The names within `depth` steps of `name`, itself included, in each of the `ways`. */
export function reach(family, name, depth = Infinity, ways = ["upstream", "downstream"]) {
  const along = (way) => {
    const found = new Set([name]);
    for (let step = 0, edge = [name]; step < depth && edge.length; step++) {
      edge = edge
        .flatMap((near) => family.get(near)?.[way] ?? [])
        .filter((next) => !found.has(next) && found.add(next));
    }
    return [...found];
  };
  return new Set(ways.flatMap(along));
}

/** `{nodes, edges, width, height, size, isDense}`, where `nodes` maps each name to its top left corner. */
export function layout(assets) {
  const family = relatives(assets);
  const isDense = assets.length > ROUTED;
  const longest = Math.max(...assets.map(({ name }) => name.length));
  const size = isDense ? { width: Math.min(220, 42 + 7.5 * longest), height: 24 } : CARD;
  const { nodes, bends } = isDense ? inColumns(family, size) : routed(family);
  const edge = (from, to) => {
    const [start, end] = [nodes.get(from), nodes.get(to)];
    const ends = [
      { x: start.x + size.width, y: start.y + size.height / 2 },
      { x: end.x, y: end.y + size.height / 2 },
    ];
    return { from, to, path: curve([ends[0], ...bends(from, to), ends[1]]) };
  };
  const edges = [...family].flatMap(([name, { upstream }]) => upstream.map((input) => edge(input, name)));
  const most = (axis) => Math.max(0, ...[...nodes.values()].map((node) => node[axis]));
  return {
    nodes,
    edges,
    size,
    isDense,
    width: most("x") + size.width + MARGIN,
    height: most("y") + size.height + MARGIN,
  };
}

function routed(family) {
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ rankdir: "LR", nodesep: 18, edgesep: 10, ranksep: 56, marginx: MARGIN, marginy: MARGIN });
  // Dagre keeps nodes in plain objects, where an asset named `constructor` would not be safe.
  const id = (name) => `asset ${name}`;
  family.forEach((_, name) => graph.setNode(id(name), { ...CARD }));
  family.forEach(({ upstream }, name) => upstream.forEach((input) => graph.setEdge(id(input), id(name), {})));
  dagre.layout(graph);
  const corner = ({ x, y }) => ({ x: x - CARD.width / 2, y: y - CARD.height / 2 });
  // Its points lie alternately between two columns and within one. An edge goes straight through each of the latter.
  const through = ({ x, y }) => [
    { x: x - CARD.width / 2, y },
    { x: x + CARD.width / 2, y },
  ];
  return {
    nodes: new Map([...family.keys()].map((name) => [name, corner(graph.node(id(name)))])),
    bends: (from, to) =>
      graph
        .edge(id(from), id(to))
        .points.slice(1, -1)
        .filter((_, place) => place % 2)
        .flatMap(through),
  };
}

/** A column for each depth, in which a node lies near its inputs. A column that would be too tall is folded. */
function inColumns(family, size) {
  const depths = new Map();
  const depth = (name) => {
    if (!depths.has(name)) {
      // Inputs that were recorded at different times can form a circle.
      depths.set(name, 0);
      depths.set(name, Math.max(-1, ...family.get(name).upstream.map(depth)) + 1);
    }
    return depths.get(name);
  };
  const layers = [];
  family.forEach((_, name) => (layers[depth(name)] ??= []).push(name));

  const [nodes, pitch] = [new Map(), size.height + 4];
  const tallest = Math.min(Math.ceil(2 * Math.sqrt(family.size)), Math.max(...layers.flatMap((layer) => layer.length)));
  const level = (name) => {
    const levels = family.get(name).upstream.map((input) => nodes.get(input)?.y ?? 0);
    return levels.reduce((sum, y) => sum + y, 0) / (levels.length || 1);
  };
  let x = MARGIN;
  layers.forEach((layer) => {
    const folds = Math.ceil(layer.length / tallest);
    const top = MARGIN + ((tallest - Math.ceil(layer.length / folds)) * pitch) / 2;
    const place = (name, at) => ({ x: x + (at % folds) * (size.width + 8), y: top + Math.floor(at / folds) * pitch });
    layer.sort((one, other) => level(one) - level(other)).forEach((name, at) => nodes.set(name, place(name, at)));
    x += folds * (size.width + 8) + 56;
  });
  return { nodes, bends: () => [] };
}

function curve([first, ...rest]) {
  const piece = (to, place) => {
    const from = rest[place - 1] ?? first;
    const middle = (from.x + to.x) / 2;
    return `C${middle},${from.y} ${middle},${to.y} ${to.x},${to.y}`;
  };
  return `M${first.x},${first.y}${rest.map(piece).join("")}`;
}
