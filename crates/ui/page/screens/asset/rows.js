// The first rows of a table, or of those that it dropped or its gate rejected.

import { useData } from "../../lib/data.js";
import { counted, number } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { Card, Choice, Command, Empty, Table, loaded } from "../../lib/parts.js";

const TITLES = { table: "Published", dropped: "Dropped", rejected: "Rejected" };

export function Rows({ name, query }) {
  const holding = Object.hasOwn(TITLES, query.holding) ? query.holding : "table";
  const choices = Object.entries(TITLES).map(([key, title]) => [title, { holding: key }, key === holding]);
  return html`<${Choice} label="Rows shown" choices=${choices} />
    <${Sample} key=${holding} name=${name} holding=${holding} />`;
}

/** `blamed` says of a column's name whether it should stand out. With it, nothing is said of an absence of rows. */
export function Sample({ name, holding, title = `${TITLES[holding]} rows`, most = 25, blamed }) {
  const show = ({ total, columns, rows, withheld }) => {
    if (!total) return !blamed && html`<${Card}><${Empty} title="There are no ${title.toLowerCase()}" /><//>`;
    if (withheld)
      return html`<${Card} title=${title} note=${counted(total, "row")}><p class="body quiet">${withheld}</p><//>`;
    const column = (column, place) => [
      html`${column.name}<small>${column.pii ? "pii" : column.type}</small>`,
      (row) =>
        column.pii ? html`<span class="absent">hidden</span>` : (row[place] ?? html`<span class="absent">null</span>`),
      `cell ${column.number ? "number" : ""} ${blamed?.(column.name) ? "blamed" : ""}`,
    ];
    const count = rows.length < total ? `the first ${rows.length} of ${number(total)}` : counted(total, "row");
    const query = `query "select * from ${holding === "table" ? name : `${holding}.${name}`}"`;
    const note = html`${count} · <${Command} text=${query} />`;
    return html`<${Card} title=${title} note=${note}>
      <${Table} columns=${columns.map(column)} rows=${rows} most=${most} /><//>`;
  };
  return loaded(useData(["assets", name, "rows"], { holding }), show);
}
