// Each check of an asset over time: what it observed of each batch, against what it allows.

import { bounds } from "../../charts/bounds.js";
import { Series } from "../../charts/series.js";
import { useData } from "../../lib/data.js";
import { compact, observed, percent, when } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { Badge, Card, Empty, Findings, Older, RunLink, Sentence, Table, loaded } from "../../lib/parts.js";
import { link } from "../../lib/route.js";

const GRAVITY = { pass: 0, accepted: 1, notice: 2, fail: 3 };

function describe([name, lists]) {
  const known = new Map();
  const point = ([run, at, batch, outcome, value, expected, message]) => {
    if (!known.has(expected)) known.set(expected, bounds(expected));
    return { run, at, batch, outcome, value, expected, message, ...known.get(expected) };
  };
  const points = lists.map(point);
  const [last, faults] = [points.at(-1), points.filter(({ outcome }) => outcome !== "pass").length];
  // A drift check observes whatever went wrong, which need not be the thing that it usually measures.
  const { unit } = points.findLast(({ outcome }) => outcome === "pass") ?? last;
  const isOff = (point) => name.endsWith(".drift") && point.unit !== unit;
  const values = points.map((point) =>
    typeof point.value === "number" && !isOff(point) ? point.value / (point.per ?? 1) : null,
  );
  const isCharted = values.some((value, at) => value || (value === 0 && points[at].outcome !== "pass"));
  return { name, points, last, faults, unit, values, isOff, isCharted };
}

export function Checks({ name: asset, query }) {
  const chart = ({ name, points, unit, values, isOff }) => {
    const step = ({ run, at, batch, outcome, expected, message }) => ({
      at,
      address: link(["runs", run]),
      caption: [
        `run ${run}`,
        batch === asset ? when(at) : batch,
        message?.replaceAll("`", "") ?? `expects ${expected}`,
      ].join(" · "),
      mark: outcome,
    });
    const side = (key) => points.map((point) => (isOff(point) ? null : (point[key] ?? null)));
    return html`<${Series}
      key=${name} title=${unit ? `${name}: ${unit}` : name} steps=${points.map(step)} lines=${[{ values }]}
      band=${[side("low"), side("high")]} guides=${["low", "high", "usual"].map(side)} fromZero=${Boolean(unit)}
        ...${unit === "share missing" ? { format: percent } : { tick: compact }}
    />`;
  };
  const columns = [
    ["Latest", ({ last }) => html`<${Badge} state=${last.outcome} />`],
    ["Check", ({ name }) => html`<code>${name}</code>`, "wraps"],
    [
      "Observed",
      ({ last: { value, unit } }) =>
        unit === "share missing" && typeof value === "number" ? percent(value) : observed(value),
      "number",
    ],
    [
      "Expected",
      ({ last }) => html`${last.expected}<p class="quiet"><${Sentence} text=${last.message} /></p>`,
      "wraps wide",
    ],
    ["Passed", ({ points, faults }) => `${points.length - faults} of ${points.length}`, "number"],
    ["Last checked", ({ last }) => html`<${RunLink} run=${last.run} />`],
  ];
  const show = ({ checks, older }) => {
    const gravest = (one, other) =>
      GRAVITY[other.last.outcome] - GRAVITY[one.last.outcome] || other.faults - one.faults;
    const all = Object.entries(checks).map(describe).sort(gravest);
    if (!all.length)
      return html`<${Empty} title="No check has been made of it">
        Rules go under <code>columns</code> and <code>checks</code> in its file.<//>`;
    const charted = all.filter(({ isCharted }) => isCharted);
    const newest = Math.max(...all.map(({ last }) => last.run));
    const failing = all
      .filter(({ last }) => last.outcome === "fail" && last.run === newest)
      .map(({ name, last }) => ({ name, ...last }));
    return html`
      ${failing.length > 0 &&
        html`<${Card}><${Findings} checks=${failing} showBatch=${(batch) => batch !== asset} /><//>`}
      ${
        charted.length > 0 &&
        html`<p class="legend">
          <span class="observed">observed</span><span class="allowed">allowed</span>
            <span class="usual">bound, or what is usual</span>
          <span class="failure">failed</span><span class="unusual">notice</span>
        </p>
        <div class="grid">${charted.map(chart)}</div>`
      }
      <${Card} title="Every check" note="one that has had nothing to count has no chart">
        <${Table} columns=${columns} rows=${all} />
      <//>
      <${Older} older=${older} query=${query} />
    `;
  };
  return loaded(useData(["assets", asset, "checks"], { before: query.before }), show);
}
