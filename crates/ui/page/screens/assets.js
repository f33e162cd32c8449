// Every asset, as a list.

import { Pulse, stateOf, useData } from "../lib/data.js";
import { counted, number } from "../lib/format.js";
import { html, useContext } from "../lib/html.js";
import { AssetLink, Badge, Card, Empty, RunLink, Table, Time, loaded, word } from "../lib/parts.js";
import { varied } from "../lib/route.js";

const FIRST = ["failed", "stopped", "decided"];

export function Assets({ query }) {
  const [all, { data: stale }, { going }] = [useData(["assets"]), useData(["stale"]), useContext(Pulse)];
  const words = (query.find ?? "").toLowerCase().split(" ");
  const state = (asset) => stateOf(asset, going, stale);
  const matches = (asset) => words.every((part) => `${asset.name} ${asset.kind} ${word(state(asset))}`.includes(part));
  const order = (one, other) =>
    FIRST.includes(other.state) - FIRST.includes(one.state) || (one.name < other.name ? -1 : 1);
  const columns = [
    ["Asset", ({ name }) => html`<b><${AssetLink} name=${name} /></b>`, "wide"],
    ["State", (asset) => html`<${Badge} state=${state(asset)} />`],
    ["Kind", ({ kind }) => kind, "quiet"],
    ["Version", ({ version }) => version || "", "number"],
    ["Rows", ({ rows }) => rows != null && number(rows), "number"],
    ["Published", ({ published }) => published && html`<${Time} at=${published} />`],
    ["Last run", ({ run }) => run > 0 && html`<${RunLink} run=${run} />`],
  ];
  const show = ({ assets }) => {
    const rows = assets.filter(matches).sort(order);
    return html`<${Card}>${rows.length ? html`<${Table} columns=${columns} rows=${rows} />`
      : html`<${Empty} title="No asset matches" />`}<//>`;
  };
  return html`<div class="page">
    <header class="heading">
      <h1>Assets</h1>
      <span class="quiet">${all.data && counted(all.data.assets.length, "asset")}</span>
      <input
        class="end" type="search" aria-label="Filter" placeholder="Name, kind or state  /" defaultValue=${query.find}
        onInput=${(event) => location.replace(varied({ find: event.target.value }))}
      />
    </header>
    ${loaded(all, show)}
  </div>`;
}
