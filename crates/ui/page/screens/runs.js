// The runs, newest first.

import { Pulse, useData } from "../lib/data.js";
import { duration, millis, number, when } from "../lib/format.js";
import { html, useContext } from "../lib/html.js";
import {
  AssetLink,
  Badge,
  Card,
  Choice,
  Command,
  Decisions,
  Empty,
  Older,
  RunLink,
  Table,
  joined,
  loaded,
} from "../lib/parts.js";
import { link } from "../lib/route.js";

const ORDER = ["failed", "stopped", "running", "queued", "skipped", "built", "unchanged", "fresh"];

/** "2 built, 40 fresh". */
export const tally = (counts) =>
  ORDER.filter((status) => counts[status])
    .map((status) => `${number(counts[status])} ${status}`)
    .join(", ");

export function Runs({ query }) {
  const [past, { going }] = [useData(["runs"], { before: query.before, trouble: query.trouble }), useContext(Pulse)];
  const state = (run) => run.status ?? (run.run === going?.run ? "running" : "unfinished");
  const isBackdated = ({ started, as_of }) => as_of && Math.abs(millis(as_of) - millis(started)) > 60_000;
  const columns = [
    [
      "Run",
      ({ run, command }) =>
        html`<b><${RunLink} run=${run}>${run}<//></b>${command && command !== "run" && ` ${command}`}`,
    ],
    ["Status", (run) => html`<${Badge} state=${state(run)} />`],
    ["Started", ({ started }) => when(started)],
    past.data?.runs.some(isBackdated) && ["As of", (run) => isBackdated(run) && when(run.as_of)],
    ["Took", ({ seconds }) => seconds != null && duration(seconds), "number"],
    ["Assets", ({ counts }) => tally(counts)],
    ["Stopped or failed", ({ trouble }) => joined(trouble.map((name) => html`<${AssetLink} name=${name} />`)), "wide"],
  ];
  const show = ({ runs, older, reviews }) => {
    // A run is in the journal only once it has published something.
    const isUnlisted = going && !query.before && runs[0]?.run !== going.run;
    const rows = isUnlisted ? [{ ...going, counts: {}, trouble: [] }, ...runs] : runs;
    if (!rows.length) {
      return query.trouble
        ? html`<${Empty} title="Every run has passed" />`
        : html`<${Empty} title="Nothing has run yet"><${Command} text="run" /> builds the project.<//>`;
    }
    const [newest, oldest] = [rows[0].run, rows.at(-1).run];
    const longest = Math.max(...rows.map(({ seconds }) => seconds ?? 0));
    const extent = `runs ${oldest} to ${newest}; the longest took ${duration(longest)}`;
    const bar = (
      run,
    ) => html`<a class=${state(run)}
      href=${link(["runs", run.run])} tabindex="-1" title="Run ${run.run}: ${state(run)}">
      <i style=${{ height: `${(100 * (run.seconds ?? longest)) / (longest || 1)}%` }} />
    </a>`;
    return html`
      ${
        rows.length > 4 &&
        html`<${Card} title="Duration" note=${extent}>
        <div class="strip body" aria-hidden="true">${rows.toReversed().map(bar)}</div>
      <//>`
      }
      <${Card}><${Table} columns=${columns} rows=${rows} most=${30} /><//>
      <${Older} older=${older} query=${query} />
      <${Decisions} reviews=${reviews} showAsset />
    `;
  };
  const choices = [
    ["All", { trouble: null, before: null }, !query.trouble],
    ["Did not pass", { trouble: true, before: null }, query.trouble],
  ];
  return html`<div class="page">
    <header class="heading"><h1>Runs</h1><span class="end">
      <${Choice} label="Runs shown" choices=${choices} /></span></header>
    ${loaded(past, show)}
  </div>`;
}
