// One asset: its heading, and a tab for each side of it.

import { Pulse, stateOf, useData } from "../../lib/data.js";
import { capital, number } from "../../lib/format.js";
import { html, useContext } from "../../lib/html.js";
import { Icon } from "../../lib/icons.js";
import { Badge, Facts, RunLink, Sentence, Time, loaded } from "../../lib/parts.js";
import { link } from "../../lib/route.js";
import { Checks } from "./checks.js";
import { Columns } from "./columns.js";
import { History } from "./history.js";
import { Lineage } from "./lineage.js";
import { Model } from "./model.js";
import { Rows } from "./rows.js";
import { Stop } from "./stop.js";

export function Asset({ section, name, tab, query }) {
  const show = (about) => html`<${Shown} section=${section} about=${about} tab=${tab} query=${query} />`;
  return html`<div class="page">${loaded(useData(["assets", name]), show)}</div>`;
}

function Shown({ section, about, tab, query }) {
  const { asset, file, description, fingerprint, notices } = about;
  const { name, kind, state, version, rows, champion, published, run, why } = asset;
  const tabs = [
    (state === "stopped" || state === "decided" || asset.waiting > 0 || tab === "stop") && [
      "stop",
      "Stopped batch",
      Stop,
    ],
    kind === "model" && ["model", "Model", Model],
    ["history", "History", History],
    ["checks", "Checks", Checks],
    kind !== "model" && ["columns", asset.is_table ? "Columns" : "Features", Columns],
    asset.is_table && ["rows", "Rows", Rows],
    ["lineage", "Lineage", Lineage],
  ].filter(Boolean);
  const [shown, , Tab] = tabs.find(([key]) => key === tab) ?? tabs[0];
  const heading = ([
    key,
    title,
  ]) => html`<a href=${link([section, name, key])} aria-current=${key === shown ? "page" : null}>
    ${key === "stop" && asset.waiting > 0 && html`<${Icon} state="stopped" />`}${title}
  </a>`;
  return html`
    <header class="heading">
      <h1><a href=${link([section])}>${capital(section)}</a>${name}</h1>
      <${Badge} state=${stateOf(asset, useContext(Pulse).going)} />
      ${description && html`<p class="quiet whole">${description}</p>`}
    </header>
    <${Facts} facts=${[
      ["Kind", kind],
      ["Version", version > 0 && html`v${version}<span class="quiet"> · <code>${fingerprint}</code></span>`],
      ["Champion", champion && `v${champion}`],
      ["Rows", rows != null && number(rows)],
      ["Published", published && html`<${Time} at=${published} />`],
      ["Last run", run > 0 && html`<${RunLink} run=${run} />`],
      ["File", file && html`<code>${file}</code>`],
    ]} />
    ${state === "failed" &&
      html`<div class="callout failed"><b>It failed in <${RunLink} run=${run} />.</b><pre>${why}</pre></div>`}
    ${state === "skipped" &&
      html`<div class="callout">It was skipped in <${RunLink} run=${run} />: <${Sentence} text=${why} />.</div>`}
    ${notices.map((notice) => html`<div class="callout notice"><${Sentence} text=${capital(notice)} /></div>`)}
    <nav class="tabs" aria-label="Sides of the asset">${tabs.map(heading)}</nav>
    <${Tab} about=${about} name=${name} query=${query} />
  `;
}
