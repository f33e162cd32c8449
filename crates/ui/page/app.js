// The frame around every screen, and which screen an address means.

import { Pulse, usePulse } from "./lib/data.js";
import { number } from "./lib/format.js";
import { html, render, useEffect, useErrorBoundary } from "./lib/html.js";
import { Icon } from "./lib/icons.js";
import { Empty, Failure, Sentence } from "./lib/parts.js";
import { go, link, useRoute } from "./lib/route.js";
import { Asset } from "./screens/asset/asset.js";
import { Assets } from "./screens/assets.js";
import { Models } from "./screens/models.js";
import { Overview } from "./screens/overview.js";
import { Run } from "./screens/run.js";
import { Runs } from "./screens/runs.js";

const SECTIONS = [
  ["", "Overview"],
  ["assets", "Assets"],
  ["runs", "Runs"],
  ["models", "Models"],
];

function Screen({ path: [section = "", name, tab], query }) {
  const [crash] = useErrorBoundary(console.error);
  if (crash) return html`<div class="page"><${Failure} error=${crash} /></div>`;
  const asset = html`<${Asset} section=${section} name=${name} tab=${tab} query=${query} />`;
  switch (section) {
    case "":
      return html`<${Overview} query=${query} />`;
    case "assets":
      return name ? asset : html`<${Assets} query=${query} />`;
    case "runs":
      return name ? html`<${Run} number=${name} query=${query} />` : html`<${Runs} query=${query} />`;
    case "models":
      return name ? asset : html`<${Models} />`;
    default:
      return html`<${Empty} title="There is no such page"><a href=${link([])}>Go to the overview</a><//>`;
  }
}

function Bar({ pulse, path }) {
  const tab = ([name, title]) =>
    html`<a href=${link([name])} aria-current=${name === (path[0] ?? "") ? "page" : null}>${title}</a>`;
  // Runs and versions are numbered within an instance, so only an asset's name carries over.
  const choose = (event) => go(link(path[0] === "runs" ? ["runs"] : path, { instance: event.target.value }));
  return html`<header class="bar">
    <a class="brand" href=${link([])}>
      <img src=${new URL("icon.svg", import.meta.url).href} alt="Tidegate" /><span>${pulse?.project}</span>
    </a>
    <nav aria-label="Sections">${SECTIONS.map(tab)}</nav>
    ${pulse?.going && html`<${Going} going=${pulse.going} />`}
    ${
      pulse?.instances.length > 1 &&
      html`<label class="inline">
      <span class="quiet">Instance</span>
      <select value=${pulse.instance} onChange=${choose}>${pulse.instances.map((name) =>
        html`<option>${name}</option>`)}</select>
    </label>`
    }
  </header>`;
}

function Going({ going }) {
  const assets = Object.values(going.assets);
  return html`<a class="badge running" href=${link(["runs", going.run])}>
    <${Icon} state="running" />Run ${going.run}: ${assets.filter((asset) => asset.status).length} of ${assets.length}
  </a>`;
}

function Indexing({ left }) {
  return html`<${Empty} title="Indexing the records">${number(left)} are left. This is done only once.<//>`;
}

function Problems({ problems }) {
  const problem = ({ file, line, message, hint }) => html`<li>
    ${file && html`<code>${file}${line && `:${line}`}</code> `}<${Sentence} text=${message} />
    ${hint && html`<span class="quiet"> (<${Sentence} text=${hint} />)</span>`}
  </li>`;
  return html`<div class="banner notice" role="status">
    <b>The project does not load as it stands. This is what its store holds.</b>
    <ul>${problems.slice(0, 3).map(problem)}${problems.length > 3 &&
      html`<li>and ${problems.length - 3} more</li>`}</ul>
  </div>`;
}

function App() {
  const { path, query } = useRoute();
  const { pulse, error } = usePulse(query.instance);
  const title = [path[1] && (path[0] === "runs" ? `Run ${path[1]}` : path[1]), pulse?.project, "Tidegate"];
  useEffect(() => void (document.title = title.filter(Boolean).join(" · ")));
  useEffect(() => scrollTo(0, 0), [path[0], path[1]]);
  return html`
    <${Bar} pulse=${pulse} path=${path} />
    ${pulse && error && html`<div class="banner failed" role="alert"><${Sentence} text=${error.message} /></div>`}
    ${pulse?.problems.length > 0 && html`<${Problems} problems=${pulse.problems} />`}
    <main>
      ${
        pulse
          ? html`<${Pulse.Provider} value=${pulse}>
            ${pulse.indexing ? html`<${Indexing} left=${pulse.indexing} />`
              : html`<${Screen} key=${[pulse.instance, path[0], path[1]].join()} path=${path} query=${query} />`}
          <//>`
          : error &&
            html`<div class="page"><${Failure} error=${error} /><a href="#/">Go to the first instance</a></div>`
      }
    </main>
  `;
}

addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea")) {
    event.preventDefault();
    search.focus();
  }
});

render(html`<${App} />`, document.body);
