// The first screen: what needs a person now, and under it the graph.

import { Graph } from "../graph/graph.js";
import { reach, relatives } from "../graph/layout.js";
import { Pulse, stateOf, useData } from "../lib/data.js";
import { counted, duration, number } from "../lib/format.js";
import { html, useContext, useMemo, useState } from "../lib/html.js";
import { Icon } from "../lib/icons.js";
import {
  AssetLink,
  Badge,
  Choice,
  Command,
  Empty,
  Facts,
  RunLink,
  Sentence,
  Time,
  joined,
  loaded,
  word,
} from "../lib/parts.js";
import { go, link, varied } from "../lib/route.js";

const STATES = ["failed", "stopped", "decided", "running", "queued", "skipped", "notice", "stale", "new", "published"];
const URGENT = STATES.slice(0, 3);
/** In a graph of more assets than this, a search shows only the neighbourhood of what it finds. */
const SMALL = 40;

export function Overview({ query }) {
  const all = useData(["assets"]);
  const show = ({ assets, last }) =>
    assets.length
      ? html`<${Filled} assets=${assets} last=${last} query=${query} />`
      : html`<${Empty} title="This project has no assets yet">
        <code>tidegate add FILE</code> writes a source for a file.<//>`;
  return html`<div class="overview">${loaded(all, show)}</div>`;
}

function Filled({ assets, last, query }) {
  const [{ going }, { data: stale }] = [useContext(Pulse), useData(["stale"])];
  const [family, [typed, setTyped]] = [useMemo(() => relatives(assets), [assets]), useState("")];
  const chosen = assets.find(({ name }) => name === query.asset);
  const near = chosen && query.depth && reach(family, chosen.name, Number(query.depth) || Infinity);
  const states = assets.map((asset) => stateOf(asset, going, stale));
  const counts = STATES.map((state) => [state, states.filter((other) => other === state).length]);
  const filter = ([state, count]) =>
    (count > 0 || query.state === state) &&
    html`<a
    class="chip" href=${varied({ state: query.state === state ? null : state })}
      aria-current=${query.state === state ? "true" : null}
  ><${Icon} state=${state} />${number(count)} ${word(state)}</a>`;
  const isLit = (asset, state) => asset.name.includes(typed) && (!query.state || state === query.state);
  const find = (name) =>
    go(varied({ asset: name, state: null, depth: query.depth ?? (assets.length > SMALL ? 2 : null) }));
  return html`
    <${Attention} assets=${assets} family=${family} last=${last} />
    <section class="card stage" onKeyDown=${({ key }) => key === "Escape" && go(varied({ asset: null, depth: null }))}>
      <header>
        <${Finder} assets=${assets} typed=${typed} onType=${setTyped} onFind=${find} />
        <nav class="chips" aria-label="States">${counts.map(filter)}</nav>
      </header>
      <div class="split">
        <${Graph}
          assets=${near ? assets.filter(({ name }) => near.has(name)) : assets}
          stale=${stale}
          chosen=${chosen?.name}
          address=${(name) => varied({ asset: name })}
          isLit=${(typed || query.state) && isLit}
        />
        ${chosen && html`<${Panel} asset=${chosen} family=${family} stale=${stale} depth=${query.depth} />`}
      </div>
    </section>
  `;
}

function Attention({ assets, family, last }) {
  const { going } = useContext(Pulse);
  const urgent = URGENT.flatMap((state) => assets.filter((asset) => asset.state === state));
  const skipped = new Set(assets.filter(({ state }) => state === "skipped").map(({ name }) => name));
  const waiting = urgent.filter(({ state }) => state !== "decided").length;
  const item = (asset) => {
    const {
      name,
      state,
      failed,
      failures,
      why,
      since: [run, at],
    } = asset;
    const held = [...reach(family, name, Infinity, ["downstream"])].filter((other) => skipped.has(other)).length;
    const told = { failed: why, decided: "A decision is recorded. The next run acts on it." }[state];
    const facts = [
      failures > 1 && counted(failures - 1, "more failed check"),
      asset.waiting > 1 ? counted(asset.waiting, "batch", "batches") : failed[0]?.batch !== name && failed[0]?.batch,
      held > 0 && `holds back ${counted(held, "asset")}`,
      html`since <${RunLink} run=${run} />, <${Time} at=${at} />`,
    ];
    return html`<li key=${name} class=${state}>
      <${Badge} state=${state} />
      <div>
        <p><b><${AssetLink} name=${name} /></b> <${Sentence}
          text=${told ?? failed[0]?.message ?? `\`${failed[0]?.name}\` failed`} /></p>
        <p class="quiet">${joined(facts.filter(Boolean), " · ")}</p>
      </div>
      ${state === "stopped" && html`<a class="button primary" href=${link(["assets", name, "stop"])}>Review</a>`}
      ${state === "failed" && html`<a class="button" href=${link(["runs", asset.run])}>See the run</a>`}
    </li>`;
  };
  const calm = last ? "Nothing needs a decision" : "Nothing has run yet";
  return html`<section class="attention">
    <header class="heading">
      <h1>${waiting ? `${counted(waiting, "asset needs", "assets need")} attention` : calm}</h1>
      <p class="quiet">
        ${!last && !going && html`<${Command} text="run" /> builds the project.`}
        ${
          last &&
          last.run !== going?.run &&
          html`<${RunLink} run=${last.run}>Run ${last.run}<//>
          ${last.status ? ` ${last.status} in ${duration(last.seconds)}` : " did not finish"}, <${Time}
            at=${last.started} />`
        }
      </p>
    </header>
    ${urgent.length > 0 && html`<ul class="card" tabindex="-1">${urgent.map(item)}</ul>`}
  </section>`;
}

function Finder({ assets, typed, onType, onFind }) {
  const [place, setPlace] = useState(0);
  const names = assets.map(({ name }) => name).filter((name) => typed && name.includes(typed));
  const found = names.sort((one, other) => one.length - other.length).slice(0, 8);
  const take = (name) => (onType(""), onFind(name));
  const press = (event) => {
    const step = { ArrowDown: 1, ArrowUp: found.length - 1 }[event.key];
    if (step && found.length) (event.preventDefault(), setPlace((place + step) % found.length));
    if (event.key === "Enter" && found[place]) take(found[place]);
  };
  const option = (name, at) =>
    html`<li id="found-${at}" role="option" aria-selected=${at === place}
      onPointerDown=${() => take(name)}>${name}</li>`;
  return html`<div class="finder">
    <input
      type="search" role="combobox" placeholder="Find an asset  /" aria-label="Find an asset" value=${typed}
      aria-controls="found" aria-expanded=${Boolean(typed)} aria-activedescendant=${found[place] && `found-${place}`}
      onInput=${(event) => (setPlace(0), onType(event.target.value.trim().toLowerCase()))} onKeyDown=${press}
    />
    ${
      typed &&
      html`<ul id="found" class="card" role="listbox">
      ${found.map(option)}${!found.length && html`<li class="quiet">No asset has that in its name.</li>`}
    </ul>`
    }
  </div>`;
}

function Panel({ asset, family, stale, depth }) {
  const { name, kind, version, rows, published, run } = asset;
  const state = stateOf(asset, useContext(Pulse).going, stale);
  const others = (way) => {
    const names = family.get(name)[way];
    return names.length > 0 && joined(names.map((other) => html`<a href=${varied({ asset: other })}>${other}</a>`));
  };
  const depths = [
    ["All", undefined],
    ["1 step", "1"],
    ["2 steps", "2"],
    ["Lineage", "all"],
  ];
  const why = state === "stale" ? stale[name] : ["failed", "skipped"].includes(asset.state) && asset.why;
  return html`<aside aria-label=${name}>
    <header><h2>${name}</h2>
      <a class="close" aria-label="Close" href=${varied({ asset: null, depth: null })}>×</a></header>
    <p><${Badge} state=${state} /> <span class="quiet">${kind}</span></p>
    ${why && html`<p><${Sentence} text=${why} /></p>`}
    <a class="button primary" href=${link(["assets", name, state === "stopped" && "stop"])}>
      ${state === "stopped" ? "Review the stop" : "Open"}
    </a>
    <${Choice} label="Assets shown"
      choices=${depths.map(([text, value]) => [text, { depth: value }, value === depth])} />
    <${Facts} facts=${[
      ["Version", version > 0 && String(version)],
      ["Rows", rows != null && number(rows)],
      ["Published", published && html`<${Time} at=${published} />`],
      ["Last run", run > 0 && html`<${RunLink} run=${run} />`],
    ]} />
    <${Facts} facts=${[["Reads", others("upstream")]]} />
    <${Facts} facts=${[["Read by", others("downstream")]]} />
  </aside>`;
}
