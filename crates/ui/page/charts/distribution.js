// One column of a stopped batch, drawn over the same column of the rows before it.

import { compact, number, percent, when } from "../lib/format.js";
import { html } from "../lib/html.js";

const SIDES = ["batch", "baseline"];

/** How far apart the two sides are, from 0 to 1. */
export function distance({ missing, shape }) {
  const pairs = shape?.kind === "categories" ? shape.shares.map(([, pair]) => pair) : (shape?.shares ?? []);
  // Each batch has later times than the last, which is no news.
  const moved = shape?.scale === "time" ? 0 : pairs.reduce((sum, [now, before]) => sum + Math.abs(now - before), 0) / 2;
  return Math.max(moved, Math.abs(missing[0] - missing[1]));
}

export function Distribution({ column: { column, missing, shape }, isPrivate, hasBaseline }) {
  const pair = (name, shares, kind) => html`<div class="pair">
    <span class=${kind} title=${name}>${name}</span>
    <span class="bars">${SIDES.map((side, at) =>
      html`<i class=${side} style=${{ width: `${shares[at] * 100}%` }} />`)}</span>
    <span class="number">${percent(shares[0])}</span>
    <span class="number quiet">${hasBaseline && percent(shares[1])}</span>
  </div>`;
  const value = (amount) => (shape.scale === "time" ? when(amount * 1000, "date") : number(amount));
  const [now, before] = shape?.medians ?? [];
  return html`<figure data-column=${column}>
    <figcaption>
      <h3>${column}</h3>
      ${now != null &&
        html`<span class="quiet">median <b>${value(now)}</b>${before != null && `, was ${value(before)}`}</span>`}
    </figcaption>
    ${shape?.kind === "bins" && html`<${Histogram} shape=${shape} />`}
    ${shape?.kind === "categories" &&
      shape.shares.map(([name, shares]) => pair(name ?? "others", shares, name == null ? "absent" : null))}
    ${!shape &&
      html`<p class="quiet">${isPrivate ? "Its values are private." : "It has no common values to compare."}</p>`}
    ${(missing[0] > 0 || missing[1] > 0) && pair("missing", missing, "absent")}
  </figure>`;
}

function Histogram({ shape: { edges, shares, scale } }) {
  const top = Math.max(...shares.flat(), Number.MIN_VALUE);
  const outline = (side) => `M0 100${shares.map((pair) => `V${100 - (98 * pair[side]) / top}h1`).join("")}V100`;
  const [width, reach] = [edges.at(-1) - edges[0], Math.max(-edges[0], edges.at(-1))];
  const label = (edge) => {
    if (scale === "time") return when(edge * 1000, width > 2 * 86_400_000 ? "day" : "clock");
    return width < reach / 10 ? number(edge) : compact(edge);
  };
  const bin = ([now, before], at) => html`<rect x=${at} width="1" height="100">
    <title>${label(edges[at])} to ${label(edges[at + 1])}: ${percent(now)}, and was ${percent(before)}</title>
  </rect>`;
  const ticks = new Set([0, 1, 2, 3, 4].map((quarter) => Math.round((quarter * shares.length) / 4)));
  return html`
    <svg class="histogram" viewBox="0 0 ${shares.length} 100" preserveAspectRatio="none"
      role="img" aria-label="Histogram">
      <path class="baseline" d=${outline(1)} /><path class="batch" d=${outline(0)} />${shares.map(bin)}
    </svg>
    <p class="ticks quiet">
      ${[...ticks].map((at) => html`<span style=${{ "--at": at / shares.length }}>
        ${label(edges[at])}${!at && scale === "logarithmic" && " (log)"}</span>`)}
    </p>
  `;
}
