// The small pieces that screens are made of.

import { Pulse } from "./data.js";
import { ago, capital, exactly, number } from "./format.js";
import { html, useContext, useState } from "./html.js";
import { Icon } from "./icons.js";
import { link, varied } from "./route.js";

const WORDS = { new: "never built", rolled_back: "rolled back" };

export const word = (state) => WORDS[state] ?? state;

export function Badge({ state }) {
  return html`<span class="badge ${state}"><${Icon} state=${state} />${word(state)}</span>`;
}

/** Tidegate's sentences put names between backquotes. */
export function Sentence({ text }) {
  return (text ?? "").split("`").map((part, place) => (place % 2 ? html`<code>${part}</code>` : part));
}

/** A command to type, which names the instance unless it is the first. */
export function Command({ text }) {
  const { instance, instances } = useContext(Pulse);
  return html`<code>tidegate ${text}${instance !== instances[0] && ` --instance ${instance}`}</code>`;
}

export const Time = ({ at }) => html`<time title=${exactly(at)}>${ago(at)}</time>`;
export const AssetLink = ({ name, tab }) => html`<a href=${link(["assets", name, tab])}>${name}</a>`;
export const RunLink = ({ run, children }) => html`<a href=${link(["runs", run])}>${children ?? `run ${run}`}</a>`;
export const joined = (items, between = ", ") => items.flatMap((item, place) => (place ? [between, item] : [item]));

export function Card({ title, note, children }) {
  return html`<section class="card">
    ${title && html`<header><h2>${title}</h2>${note && html`<span class="quiet">${note}</span>`}</header>`}${children}
  </section>`;
}

export function Empty({ title, children }) {
  return html`<div class="empty"><h2>${title}</h2><p>${children}</p></div>`;
}

export function Failure({ error }) {
  return html`<div class="callout failed" role="alert">
    <b><${Sentence} text=${capital(error.message || "something went wrong")} /></b>
    ${error.hint && html`<p><${Sentence} text=${capital(error.hint)} /></p>`}
  </div>`;
}

/** What `show` makes of the data once it has come. Until then the screen is marked busy. */
export function loaded({ data, error }, show) {
  if (error) return html`<${Failure} error=${error} />`;
  return data ? show(data) : html`<p class="loading" aria-busy="true">Loading…</p>`;
}

/** Pairs of a name and a value. Those with no value are left out. */
export function Facts({ facts }) {
  const fact = ([name, value]) => value && html`<div><dt>${name}</dt><dd>${value}</dd></div>`;
  return html`<dl class="facts">${facts.map(fact)}</dl>`;
}

/** `columns` are `[heading, cell of a row, class]`. A long table shows its first rows, and the rest on request. */
export function Table({ columns, rows, most = 50, isChosen }) {
  const [isWhole, setWhole] = useState(false);
  const shown = columns.filter(Boolean);
  const row = (row) => html`<tr class=${isChosen?.(row) ? "chosen" : null}>
    ${shown.map(([, cell, kind]) => html`<td class=${kind}>${cell(row)}</td>`)}
  </tr>`;
  return html`<div class="scroll" tabindex="0">
      <table>
        <thead><tr>${shown.map(([heading, , kind]) => html`<th class=${kind}>${heading}</th>`)}</tr></thead>
        <tbody>${(isWhole ? rows : rows.slice(0, most)).map(row)}</tbody>
      </table>
    </div>
    ${
      !isWhole &&
      rows.length > most &&
      html`<button class="more" onClick=${() => setWhole(true)}>Show all ${number(rows.length)}</button>`
    }`;
}

/** Links of which one is chosen. Each is `[label, changes to the address, whether it is chosen]`. */
export function Choice({ label, choices }) {
  const choice = ([text, changes, isChosen]) =>
    html`<a href=${varied(changes)} aria-current=${isChosen ? "true" : null}>${text}</a>`;
  return html`<nav class="choice" aria-label=${label}>${choices.map(choice)}</nav>`;
}

/** Moves through a past that is shown a part at a time. */
export function Older({ older, query }) {
  if (!older && !query.before) return null;
  return html`<p class="toolbar">
    ${query.before && html`<a class="button" href=${varied({ before: null })}>Latest runs</a>`}
    ${older && html`<a class="button" href=${varied({ before: older })}>Older runs</a>`}
  </p>`;
}

/** Checks that did not pass, each with its diagnosis. */
export function Findings({ checks, showBatch }) {
  const finding = ({ name, batch, outcome, accepted, message, expected, hint, why }) => html`<li class=${outcome}>
    <p><${Sentence} text=${message ?? `\`${name}\` did not pass${expected && `: it expects ${expected}`}`} /></p>
    <p class="quiet">
      ${accepted ? "Accepted" : outcome === "fail" ? "Failed" : "Notice"}: <code>${name}</code>
      ${showBatch?.(batch) && ` in ${batch}`}${why && ` · ${why}`}
    </p>
    ${hint && html`<p class="quiet"><${Sentence} text=${capital(hint)} /></p>`}
  </li>`;
  return html`<ul class="findings">${checks.map(finding)}</ul>`;
}

export function Decisions({ reviews, showAsset }) {
  const columns = [
    ["Decision", ({ decision }) => html`<${Badge} state=${decision} />`],
    showAsset && ["Asset", ({ asset }) => html`<${AssetLink} name=${asset} />`],
    ["Of", ({ batches }) => batches.join(", "), "wraps"],
    ["Reason", ({ reason }) => reason, "wraps wide"],
    ["By", ({ who }) => who],
    ["When", ({ when }) => html`<${Time} at=${when} />`],
  ];
  return (
    reviews.length > 0 &&
    html`<${Card} title="Decisions"><${Table} columns=${columns} rows=${reviews} most=${10} /><//>`
  );
}
