// What an asset is made from and goes into.

import { Graph } from "../../graph/graph.js";
import { reach, relatives } from "../../graph/layout.js";
import { useData } from "../../lib/data.js";
import { html } from "../../lib/html.js";
import { Choice, Empty, loaded } from "../../lib/parts.js";
import { link } from "../../lib/route.js";

const DEPTHS = [
  ["1 step", "1"],
  ["2 steps", "2"],
  ["All", "all"],
];

export function Lineage({ name, query }) {
  const show = ({ assets }) => {
    const family = relatives(assets);
    if (!family.has(name)) return html`<${Empty} title="It is no longer part of the project" />`;
    const depth = query.depth ?? (reach(family, name).size > 30 ? "2" : "all");
    const near = reach(family, name, Number(depth) || Infinity);
    const count = (way) => reach(family, name, Infinity, [way]).size - 1;
    return html`<section class="card stage lineage">
      <header>
        <${Choice} label="Assets shown"
          choices=${DEPTHS.map(([text, value]) => [text, { depth: value }, value === depth])} />
        <span class="quiet">${count("upstream")} upstream, ${count("downstream")} downstream</span>
      </header>
      <${Graph}
        assets=${assets.filter((asset) => near.has(asset.name))}
        chosen=${name}
        address=${(other) => link(["assets", other, "lineage"], { depth: query.depth })}
      />
    </section>`;
  };
  return loaded(useData(["assets"]), show);
}
