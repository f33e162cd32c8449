// One run: what went wrong, and when each asset had its turn. It follows a run that is under way.

import { Pulse, useData } from "../lib/data.js";
import { bytes, counted, duration, exactly, millis, number } from "../lib/format.js";
import { html, useContext } from "../lib/html.js";
import { AssetLink, Badge, Card, Choice, Facts, Findings, Sentence, Table, loaded } from "../lib/parts.js";
import { go, link, varied } from "../lib/route.js";
import { tally } from "./runs.js";

const isTrouble = ({ status }) => status === "failed" || status === "stopped";
const hasWords = (build) => build.error || build.checks?.length > 0 || build.notices?.length > 0;

export function Run({ number, query }) {
  const [past, { going, runs }] = [useData(["runs", number]), useContext(Pulse)];
  const show = (run) =>
    html`<${Shown} run=${run} going=${!run.status && going?.run === run.run && going} last=${runs} query=${query} />`;
  return html`<div class="page">${loaded(past, show)}</div>`;
}

/** The recorded builds, and what the run under way says of the rest. */
function withProgress(recorded, going) {
  const known = new Map(recorded.map((build) => [build.name, build]));
  const build = ([name, { started, status, seconds, rows }]) =>
    known.get(name) ?? {
      name,
      started,
      status: status ?? (started ? "running" : "queued"),
      seconds: status || !started ? seconds : Math.max(0, (millis(going.now) - millis(started)) / 1000),
      why: !status && rows ? `${counted(rows, "row")} so far` : "",
    };
  return going ? Object.entries(going.assets).map(build) : recorded;
}

function Shown({ run, going, last, query }) {
  const builds = withProgress(run.assets, going);
  const started = going ? going.started : run.started;
  const counts = {};
  builds.forEach(({ status }) => (counts[status] = (counts[status] ?? 0) + 1));
  const beside = (other, text) =>
    other >= 1 && other <= last && html`<a class="button" href=${link(["runs", other])}>${text}</a>`;
  const told = builds.filter(hasWords).sort((one, other) => isTrouble(other) - isTrouble(one));
  return html`
    <header class="heading">
      <h1><a href=${link(["runs"])}>Runs</a>${run.run}</h1>
      <${Badge} state=${run.status ?? (going ? "running" : "unfinished")} />
      <span class="toolbar end">${beside(run.run - 1, "Earlier")}${beside(run.run + 1, "Later")}</span>
    </header>
    <${Facts} facts=${[
      ["Started", exactly(started)],
      ["As of", run.as_of && exactly(run.as_of)],
      ["Took", run.seconds != null && duration(run.seconds)],
      ["Peak memory", run.peak_memory && bytes(run.peak_memory)],
      [
        "Commit",
        run.git_commit && html`<code>${run.git_commit.slice(0, 10)}</code>${run.git_dirty && " with changes"}`,
      ],
      ["Assets", tally(counts)],
    ]} />
    ${!run.status && !going &&
      html`<div class="callout notice">This run was cut off. What it published stands; the next run carries on.</div>`}
    ${told
      .filter(isTrouble)
      .slice(0, 20)
      .map((build) => html`<${Told} build=${build} />`)}
    <${Timeline} builds=${builds} started=${millis(started)} seconds=${run.seconds} query=${query} />
    ${told
      .filter((build) => !isTrouble(build))
      .slice(0, 20)
      .map((build) => html`<${Told} build=${build} />`)}
  `;
}

function Told({ build }) {
  const { name, status, version, error, attempts, checks, notices = [] } = build;
  const stands = version ? `version ${version} is published` : "nothing is published";
  return html`<section class="card">
    <header>
      <h2><${AssetLink} name=${name} /></h2><${Badge} state=${isTrouble(build) ? status : "notice"} />
      <span class="quiet">${attempts > 1 && `after ${attempts} attempts; `}${stands}</span>
      ${build.waits && html`<a class="button primary end" href=${link(["assets", name, "stop"])}>Review</a>`}
    </header>
    ${error && html`<pre class="error">${error}</pre>`}
    <${Findings} checks=${checks} showBatch=${(batch) => batch !== name} />
    <ul class="findings">${notices.map((notice) => html`<li class="notice"><${Sentence} text=${notice} /></li>`)}</ul>
  </section>`;
}

function Timeline({ builds, started, seconds, query }) {
  const offset = (build) => (build.started ? Math.max(0, (millis(build.started) - started) / 1000) : Infinity);
  const length = Math.max(
    seconds ?? 0,
    1e-3,
    ...builds.filter((build) => build.started).map((build) => offset(build) + build.seconds),
  );
  const fresh = builds.filter(({ status }) => status === "fresh").length;
  const isRunning = ({ status }) => status === "running";
  const rows = builds
    .filter(({ status }) => query.fresh || status !== "fresh" || fresh === builds.length)
    .sort(
      (one, other) =>
        isRunning(other) - isRunning(one) ||
        (query.slowest ? other.seconds - one.seconds : offset(one) - offset(other)) ||
        0,
    );
  const share = (part) => `${(100 * part) / length}%`;
  const span = (build) =>
    build.started &&
    html`<i
    class="span ${build.status}" title="began after ${duration(offset(build))}"
    style=${{ marginLeft: share(offset(build)), width: share(build.seconds) }}
  />`;
  const why = ({ why, dropped = {}, partitions = [], promotion }) => {
    const drops = Object.entries(dropped).map(([reason, rows]) => `${number(rows)} ${reason}`);
    const text = [why, partitions.length && counted(partitions.length, "partition"), ...drops, promotion]
      .filter(Boolean)
      .join("; ");
    return html`<span title=${text}><${Sentence} text=${text} /></span>`;
  };
  const columns = [
    ["Asset", ({ name }) => html`<b><${AssetLink} name=${name} /></b>`],
    ["Status", ({ status }) => html`<${Badge} state=${status} />`],
    [
      html`<span class="ends"><span>0</span><span>${duration(length / 2)}</span>
        <span>${duration(length)}</span></span>`,
      span,
      "track",
    ],
    ["Took", (build) => build.started && duration(build.seconds), "number"],
    ["Rows", ({ rows }) => rows != null && number(rows), "number"],
    [
      "Checks",
      ({ name, passed, checked }) =>
        checked > 0 && html`<a href=${link(["assets", name, "checks"])}>${passed} of ${checked}</a>`,
      "number",
    ],
    ["Why", why, "clipped quiet"],
  ];
  const toggle =
    fresh > 0 &&
    fresh < builds.length &&
    html`<label>
    <input type="checkbox" checked=${Boolean(query.fresh)}
      onChange=${() => go(varied({ fresh: !query.fresh }))} /> show ${number(fresh)} fresh
  </label>`;
  const orders = [
    ["In order", { slowest: null }, !query.slowest],
    ["Slowest first", { slowest: true }, query.slowest],
  ];
  const controls = html`<span class="toolbar"><${Choice} label="Order" choices=${orders} />${toggle}</span>`;
  return html`<${Card} title="Timeline" note=${controls}><${Table} columns=${columns} rows=${rows} /><//>`;
}
