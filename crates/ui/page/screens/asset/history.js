// An asset's builds: their measures over time, the versions that they made, and what people decided.

import { Series } from "../../charts/series.js";
import { useData } from "../../lib/data.js";
import { bytes, compact, duration, number, percent, when } from "../../lib/format.js";
import { html } from "../../lib/html.js";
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
  Sentence,
  Table,
  joined,
  loaded,
} from "../../lib/parts.js";
import { link } from "../../lib/route.js";

export function History({ name, about, query }) {
  const show = ({ turns, older, reviews }) => {
    if (!turns.length)
      return html`<${Empty} title="It has not been built yet"><${Command} text="run ${name}" /> builds it.<//>`;
    const choices = [
      ["Every build", { only: null }, !query.only],
      ["New versions", { only: "versions" }, query.only],
    ];
    const listed = turns.filter((turn) => !query.only || turn.is_new_version).reverse();
    return html`
      <${Charts} turns=${turns} isTable=${about.asset.is_table} />
      <${Card} title="Versions and builds" note=${html`<${Choice} label="Builds shown" choices=${choices} />`}>
        <${Table} columns=${columns(about.asset)} rows=${listed} most=${15} />
      <//>
      <${Older} older=${older} query=${query} />
      <${Decisions} reviews=${reviews} />
    `;
  };
  return loaded(useData(["assets", name, "history"], { before: query.before }), show);
}

function Charts({ turns, isTable }) {
  const step = ({ run, as_of, status }) => ({
    at: as_of,
    address: link(["runs", run]),
    caption: `run ${run}, as of ${when(as_of)}: ${status}`,
    mark: status,
  });
  const line = (read, label) => ({ label, values: turns.map(read) });
  const reasons = [...new Set(turns.flatMap(({ dropped }) => Object.keys(dropped)))];
  const rate = (reason) =>
    line(
      ({ dropped, rows_in }) => (rows_in ? (Object.hasOwn(dropped, reason) ? dropped[reason] : 0) / rows_in : null),
      reason,
    );
  const charts = [
    isTable && { title: "Rows published", lines: [line(({ rows }) => rows)], tick: compact },
    isTable && { title: "Rows read or computed", lines: [line(({ rows_in }) => rows_in || null)], tick: compact },
    reasons.length > 0 && { title: "Dropped", lines: reasons.map(rate), format: percent },
    { title: "Duration", lines: [line(({ seconds }) => seconds)], format: duration },
    { title: "Peak memory of the run so far", lines: [line(({ peak_memory }) => peak_memory)], format: bytes },
  ];
  const steps = turns.map(step);
  return html`<div class="grid">${charts.filter(Boolean).map((chart) =>
    html`<${Series} key=${chart.title} steps=${steps} ...${chart} />`)}</div>`;
}

function columns({ is_table, upstream }) {
  const input = ([name, version]) => html`<${AssetLink} name=${name.split(".").pop()} />@${version}`;
  return [
    [
      "Version",
      ({ version, is_new_version, fingerprint }) =>
        is_new_version && html`<b>v${version}</b> <code class="quiet">${fingerprint}</code>`,
    ],
    ["Status", ({ status }) => html`<${Badge} state=${status} />`],
    ["Run", ({ run }) => html`<${RunLink} run=${run} />`],
    ["As of", ({ as_of }) => when(as_of)],
    is_table && ["Rows", ({ rows }) => rows != null && number(rows), "number"],
    ["Took", ({ seconds }) => duration(seconds), "number"],
    ["Why", ({ why, error }) => html`<${Sentence} text=${error ?? why} />`, "wraps wide"],
    upstream.length > 0 && ["Built from", ({ inputs }) => joined(Object.entries(inputs).map(input)), "wraps"],
  ];
}
