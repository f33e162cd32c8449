// A model's versions: their metrics with their spread, which serves, and what one of them was built from.

import { Series } from "../../charts/series.js";
import { useData } from "../../lib/data.js";
import { capital, exactly, metric, number, percent, when } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { AssetLink, Badge, Card, Command, Empty, Facts, RunLink, Sentence, Table, loaded } from "../../lib/parts.js";
import { varied } from "../../lib/route.js";
import { Metric, metricsOf } from "../models.js";

const CHARTED = 3;

export function Model({ name, query }) {
  const show = ({ versions, shown }) => {
    if (!versions.length)
      return html`<${Empty} title="It has no version yet"><${Command} text="run ${name}" /> trains it.<//>`;
    const names = metricsOf(versions);
    const steps = versions.map(({ version, as_of, champion }) => ({
      at: as_of,
      tick: `v${version}`,
      address: varied({ version }),
      caption: `version ${version}, as of ${when(as_of)}${champion ? ": the champion" : ""}`,
      mark: champion && "champion",
    }));
    const chart = (name) => {
      const side = (sign) =>
        versions.map(({ metrics, spread }) => (name in spread ? metrics[name] + sign * spread[name] : null));
      const lines = [{ values: versions.map(({ metrics }) => metrics[name] ?? null) }];
      return html`<${Series} key=${name} title=${name} steps=${steps} lines=${lines} band=${[side(-1), side(1)]}
        format=${metric} fromZero=${false} />`;
    };
    const columns = [
      ["Version", ({ version }) => html`<b><a href=${varied({ version })}>v${version}</a></b>`],
      [
        "",
        ({ champion, has_served }) => (champion ? html`<${Badge} state="champion" />` : has_served && "has served"),
        "quiet",
      ],
      ...names.map((name) => [name, (version) => html`<${Metric} of=${version} name=${name} />`, "number"]),
      ["As of", ({ as_of }) => when(as_of)],
      ["Run", ({ run }) => html`<${RunLink} run=${run} />`],
    ];
    return html`
      <p class="legend">
        ${
          versions.some(({ spread }) => names[0] in spread) &&
          html`<span class="observed">mean over the seeds</span><span class="spread">one standard deviation</span>`
        }
        <span class="serving">champion</span>
      </p>
      <div class="grid">${names.slice(0, CHARTED).map(chart)}</div>
      <${Card} title="Versions">
        <${Table} columns=${columns} rows=${versions.toReversed()} most=${8}
          isChosen=${({ version }) => version === shown?.version} />
      <//>
      ${shown && html`<${Version} card=${shown} />`}
    `;
  };
  return loaded(useData(["models", name], { version: query.version }), show);
}

function Version({ card }) {
  const { version, champion, settings, contest, git_commit, warnings, served, guideline } = card;
  const pairs = (object) =>
    Object.entries(object)
      .map((pair) => pair.join(" "))
      .join(", ");
  const [algorithm, parameters] = Object.entries(settings.algorithm ?? {})[0] ?? ["a Python estimator"];
  const { Time: time, Group: group } = settings.split.by;
  const data = [
    ["Table", ({ asset }) => html`<${AssetLink} name=${asset} />`, "wide"],
    ["Version", ({ version }) => `v${version}`, "number"],
    ["Rows", ({ rows }) => (rows ? number(rows) : ""), "number"],
    ["Fingerprint", ({ fingerprint }) => html`<code>${fingerprint.slice(0, 12)}</code>`],
    ["Code", ({ code }) => html`<code>${code.slice(0, 12)}</code>`],
  ];
  return html`<div class="halves">
    <${Card} title="Version ${version}" note=${champion && html`<${Badge} state="champion" />`}>
      <div class="body listed">
        <${Facts} facts=${[
          ["Trained", html`${exactly(card.trained)}, in <${RunLink} run=${card.run} />`],
          ["Algorithm", `${algorithm}${parameters ? ` (${pairs(parameters)})` : ""}`],
          ["Label", settings.label],
          ["Inputs", settings.inputs.join(", ")],
          ["Rows", `${number(card.train_rows)} to train on, ${number(card.test_rows)} to test on`],
          [
            "Test set",
            time
              ? `the latest ${percent(settings.split.test)} by ${time}`
              : `${percent(settings.split.test)} by a hash of ${group?.join(", ") ?? "the key"}`,
          ],
          ["Seeds", settings.seeds.join(", ")],
          ["Promotion", contest && html`<${Sentence} text=${contest.verdict} />`],
          [
            "Served",
            served
              .map(([from, until]) => (until ? `${when(from)} to ${when(until)}` : `since ${when(from)}`))
              .join("; "),
          ],
          ["Commit", git_commit && html`<code>${git_commit.slice(0, 10)}</code>${card.git_dirty && " with changes"}`],
          ["Guideline", guideline && html`<code>${guideline.digest.slice(0, 12)}</code> of ${guideline.asset}`],
          ["Libraries", pairs(card.libraries)],
          ["Platform", card.platform],
        ]} />
      </div>
      <ul class="findings">${warnings.map((warning) =>
        html`<li class="notice"><${Sentence} text=${capital(warning)} /></li>`)}</ul>
    <//>
    <${Card} title="Built from"><${Table} columns=${data} rows=${card.data} most=${10} /><//>
  </div>`;
}
