// An asset's columns, and the columns that each is made from.

import { html } from "../../lib/html.js";
import { Card, Empty, Table, joined } from "../../lib/parts.js";
import { link } from "../../lib/route.js";

export function Columns({ about: { columns, asset } }) {
  if (!columns.length) return html`<${Empty} title="Its columns are known once it is published" />`;
  const tags = (column) =>
    ["key", "pii", "deprecated"].filter((tag) => column[tag]).map((tag) => html` <span class="tag">${tag}</span>`);
  const origin = ([table, column]) => html`<a href=${link(["assets", table, "columns"])}>${table}</a>.${column}`;
  const any = (key) => columns.some((column) => column[key]?.length);
  const shown = [
    [asset.is_table ? "Column" : "Feature", (column) => html`<b>${column.name}</b>${tags(column)}`],
    any("type") && ["Type", ({ type }) => html`<code>${type}</code>`],
    any("unit") && ["Unit", ({ unit }) => unit],
    any("origins") && ["Made from", ({ origins }) => joined((origins ?? []).map(origin)), "wraps"],
    [any("description") ? "Description" : "", ({ description }) => description, "wraps wide"],
  ];
  return html`<${Card}><${Table} columns=${shown} rows=${columns} most=${200} /><//>`;
}
