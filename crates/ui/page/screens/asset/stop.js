// A stopped batch: the diagnosis, its distributions over the baseline's, and its rejected rows.

import { Distribution, distance } from "../../charts/distribution.js";
import { useData } from "../../lib/data.js";
import { capital, counted } from "../../lib/format.js";
import { html, useState } from "../../lib/html.js";
import { Card, Command, Empty, Findings, RunLink, Time, loaded } from "../../lib/parts.js";
import { go, varied } from "../../lib/route.js";
import { Decision } from "./decision.js";
import { Sample } from "./rows.js";

const DRAWN = 4;

export function Stop({ name, about: { asset, columns }, query }) {
  const keys = columns.filter(({ key }) => key).map(({ name }) => name);
  const show = (stop) => {
    const { batches, run, review } = stop;
    const batch = batches.find(({ batch }) => batch === query.batch) ?? batches[0];
    if (!batch) {
      return run && review
        ? html`<${Decided} review=${review} />`
        : html`<${Empty} title="No batch is waiting for a decision" />`;
    }
    // A check names its columns, in its own name or in its diagnosis.
    const failed = batch.checks.filter(({ outcome }) => outcome === "fail");
    const words = new Set(failed.flatMap((check) => `${check.name} ${check.message}`.split(/[^\p{L}\p{N}_]+/u)));
    const blamed = (column) => words.has(column) || failed.some((check) => check.name.startsWith(`${column}.`));
    const choose = html`<select aria-label="Batch" value=${batch.batch}
      onChange=${(event) => go(varied({ batch: event.target.value }))}>
      ${batches.map(({ batch }) => html`<option value=${batch}>${batch}</option>`)}
    </select>`;
    const among = batches.length > 1 && `one of ${batches.length} batches `;
    const note = html`${among}stopped in <${RunLink} run=${run} />; ${counted(batch.passed, "check")} passed`;
    const title = batches.length > 1 ? "Rejected rows of all batches" : "Rejected rows";
    return html`<div class="review">
      <${Card} title=${batches.length > 1 ? choose : batch.batch} note=${note}>
        <${Findings} checks=${[...failed, ...batch.checks.filter((check) => !failed.includes(check))]} />
      <//>
      <${Decision} key=${batch.batch + batch.fingerprint} asset=${asset} batch=${batch} batches=${batches} />
      ${batch.compared &&
        html`<${Compared} compared=${batch.compared} hidden=${stop.private} keys=${keys} blamed=${blamed} />`}
      ${asset.is_table &&
        html`<${Sample} name=${name} holding="rejected" title=${title} most=${10} blamed=${blamed} />`}
    </div>`;
  };
  return loaded(useData(["assets", name, "stop"]), show);
}

function Decided({ review: { decision, batches, who, when, reason } }) {
  const next = decision === "rejected" ? "carries on without it" : "publishes it";
  return html`<div class="callout decided" role="status">
    <b>${capital(decision)} by ${who}, <${Time} at=${when} />: ${batches.join(", ")}</b>
    <blockquote>${reason}</blockquote>
    <p>The next run ${next}. <${Command} text="run" /> starts one.</p>
  </div>`;
}

function Compared({ compared: { rows, columns }, hidden, keys, blamed }) {
  const [isWhole, setWhole] = useState(false);
  // New rows have new keys, which is no news.
  const weight = (column) => (blamed(column.column) ? 2 : 0) + (keys.includes(column.column) ? 0 : distance(column));
  const sorted = columns.toSorted((one, other) => weight(other) - weight(one));
  const legend = html`<span class="legend">
    <span class="batch">this batch, ${counted(rows[0], "row")}</span>
    ${rows[1] ? html`<span class="baseline">baseline, ${counted(rows[1], "earlier row")}</span>`
      : "nothing earlier to compare with"}
  </span>`;
  const figure = (column) =>
    html`<${Distribution} key=${column.column} column=${column} isPrivate=${hidden.includes(column.column)}
      hasBaseline=${rows[1] > 0} />`;
  return html`<${Card} title="Distributions" note=${legend}>
    <div class="grid body">${(isWhole ? sorted : sorted.slice(0, DRAWN)).map(figure)}</div>
    ${!isWhole && sorted.length > DRAWN &&
      html`<button class="more" onClick=${() => setWhole(true)}>Show all ${sorted.length} columns</button>`}
  <//>`;
}
