// The asset graph. Each node is a link, which shows its state by shape and by word as well as by colour.

import { Pulse, stateOf } from "../lib/data.js";
import { compact } from "../lib/format.js";
import { html, useContext, useMemo, useState } from "../lib/html.js";
import { Icon } from "../lib/icons.js";
import { word } from "../lib/parts.js";
import { layout, reach, relatives } from "./layout.js";
import { Viewport } from "./viewport.js";

const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** `chosen` is a name, whose lineage stands out. `address` gives each node's link. `isLit` dims the other nodes. */
export function Graph({ assets, stale, chosen, address, isLit }) {
  const { going } = useContext(Pulse);
  const drawing = useMemo(() => layout(assets), [assets.map(({ name, upstream }) => `${name}:${upstream}`).join()]);
  const lineage = useMemo(() => drawing.nodes.has(chosen) && reach(relatives(assets), chosen), [drawing, chosen]);
  const [entered, setEntered] = useState();
  const { nodes, edges, size, isDense } = drawing;

  const lines = (
    kind,
    test,
  ) => html`<svg class="edges ${kind}" width=${drawing.width} height=${drawing.height} aria-hidden="true">
    <path d=${edges
      .filter(test)
      .map((edge) => edge.path)
      .join("")} stroke-width=${isDense && kind !== "marked" ? 1 : 1.5} />
  </svg>`;
  const isMarked = ({ from, to }) => lineage && lineage.has(from) && lineage.has(to);
  // The graph is one stop for the Tab key; the arrow keys move within it.
  const entry = [entered, chosen, assets[0]?.name].find((name) => nodes.has(name));
  const step = (event) => {
    const [way, here] = [STEPS[event.key], nodes.get(event.target.dataset.name)];
    if (!way || !here) return;
    event.preventDefault();
    const cost = ([, { x, y }]) => {
      const ahead = (x - here.x) * way[0] + (y - here.y) * way[1];
      return ahead > 1 ? ahead + 2 * Math.abs((x - here.x) * way[1] + (y - here.y) * way[0]) : Infinity;
    };
    const nearest = [...nodes].reduce((best, node) => (cost(node) < cost(best) ? node : best));
    if (cost(nearest) === Infinity) return;
    setEntered(nearest[0]);
    [...event.currentTarget.children].find((node) => node.dataset.name === nearest[0]).focus();
  };

  const node = (asset) => {
    const { name, kind } = asset;
    const [state, { x, y }] = [stateOf(asset, going, stale), nodes.get(name)];
    const isDim = isLit ? !isLit(asset, state) : lineage && !lineage.has(name);
    return html`<a
      key=${name}
      class="node ${state} ${isDim ? "dim" : ""}"
      href=${address(name)}
      data-name=${name}
      title="${name}: ${word(state)}"
      aria-label="${name}, ${kind}, ${word(state)}"
      aria-current=${name === chosen ? "true" : null}
      tabindex=${name === entry ? 0 : -1}
      style=${{ left: `${x}px`, top: `${y}px`, width: `${size.width}px`, height: `${size.height}px` }}
    >
      ${(!isDense || state !== "published") && html`<${Icon} state=${state} />`}<b>${name}</b>
      ${!isDense && html`<small><span>${kind.replace("table of ", "")}</span>${detail(asset, state, going)}</small>`}
    </a>`;
  };

  const focus = nodes.get(chosen) ?? (!isDense && nodes.get(assets.find(({ state }) => state === "stopped")?.name));
  // A chosen asset's panel takes some of the room, and a small graph is fitted to what is left.
  const room = !isDense && Boolean(chosen);
  return html`<${Viewport} drawing=${drawing} room=${room} centre=${focus && { x: focus.x + size.width / 2, y: focus.y }}>
    ${lines(lineage ? "faded" : "", (edge) => !isMarked(edge))}${lineage && lines("marked", isMarked)}
    <div class=${isDense ? "nodes dense" : "nodes"} role="group" aria-label="Asset graph" onKeyDown=${step}>
      ${assets.map(node)}
    </div>
  <//>`;
}

function detail({ name, version, rows, champion }, state, going) {
  const read = state === "running" && going.assets[name].rows;
  if (state !== "published") return html`<em>${word(state)}${read ? `, ${compact(read)} rows` : ""}</em>`;
  const size = rows != null && ` · ${compact(rows)} ${rows === 1 ? "row" : "rows"}`;
  return html`<span>${champion ? `v${champion} serves` : `v${version}`}${size}</span>`;
}
