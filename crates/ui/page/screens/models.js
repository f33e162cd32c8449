// Every model, with its champion.

import { Pulse, stateOf, useData } from "../lib/data.js";
import { metric } from "../lib/format.js";
import { html, useContext } from "../lib/html.js";
import { Icon } from "../lib/icons.js";
import { AssetLink, Badge, Card, Empty, Table, Time, joined, loaded } from "../lib/parts.js";
import { link } from "../lib/route.js";

const ORDER = ["auc", "r2", "average_precision", "log_loss", "precision", "recall", "positive_share", "rmse", "mae"];

/** The names of the metrics that any of these have, the leading one first. */
export const metricsOf = (scored) => ORDER.filter((name) => scored.some(({ metrics }) => name in metrics));

export function Metric({ of: { metrics, spread }, name }) {
  return (
    metrics[name] != null &&
    html`${metric(metrics[name])}${name in spread && html`<span class="quiet"> ± ${metric(spread[name])}</span>`}`
  );
}

export function Models() {
  const [all, { going }] = [useData(["models"]), useContext(Pulse)];
  const leading = (model) =>
    metricsOf([model])
      .slice(0, 2)
      .map((name) => html`<span class="quiet">${name} </span><${Metric} of=${model} name=${name} />`);
  const columns = [
    ["Model", ({ asset }) => html`<b><a href=${link(["models", asset.name])}>${asset.name}</a></b>`],
    ["State", ({ asset }) => html`<${Badge} state=${stateOf(asset, going)} />`],
    [
      "Champion",
      ({ asset }) => asset.champion && html`<span class="inline"><${Icon} state="champion" />v${asset.champion}</span>`,
    ],
    ["Latest", ({ asset }) => asset.version > 0 && `v${asset.version}`],
    ["The latest's metrics", (model) => joined(leading(model), " · "), "wide"],
    ["Learns from", ({ asset }) => joined(asset.upstream.map((name) => html`<${AssetLink} name=${name} />`))],
    ["Trained", ({ asset }) => asset.published && html`<${Time} at=${asset.published} />`],
  ];
  const show = (models) =>
    models.length
      ? html`<${Card}><${Table} columns=${columns} rows=${models} /><//>`
      : html`<${Empty} title="This project has no models">An asset with <code>model:</code> in its file is one.<//>`;
  return html`<div class="page"><header class="heading"><h1>Models</h1></header>${loaded(all, show)}</div>`;
}
