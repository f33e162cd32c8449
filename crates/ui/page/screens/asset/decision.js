// The form by which a person accepts or rejects a stopped batch.

import { Pulse, ask } from "../../lib/data.js";
import { html, useContext, useState } from "../../lib/html.js";
import { Card, Failure } from "../../lib/parts.js";

export function Decision({ asset, batch, batches }) {
  const { instance, problems } = useContext(Pulse);
  const [{ isBusy, error }, setSending] = useState({});
  const [[decision, setDecision], [isForAll, setForAll]] = [useState(), useState(false)];
  const chosen = isForAll ? batches : [batch];
  const final = chosen.find(({ final_check }) => final_check)?.final_check;
  const unacceptable = final && `No decision can put “${final}” right.`;
  const irremovable =
    chosen.some(({ can_reject }) => !can_reject) && "There is nothing new to set aside. Correct the data or the check.";
  const choices = [
    ["accepted", "Accept", "Publish it as it is, this once.", unacceptable],
    batch.checks.some(({ name }) => name.endsWith(".drift")) && [
      "rebaselined",
      "Accept as the new normal",
      "Publish it, and start a new baseline.",
      unacceptable,
    ],
    ["rejected", "Reject", "Set it aside, so that later batches flow.", irremovable],
  ].filter(Boolean);
  const open = choices.filter(([, , , obstacle]) => !obstacle);

  const send = async (event) => {
    event.preventDefault();
    const { reason, who } = Object.fromEntries(new FormData(event.target));
    const shown = Object.fromEntries(chosen.map(({ batch, fingerprint }) => [batch, fingerprint]));
    setSending({ isBusy: true });
    // Once it is recorded the next pulse takes this form away, so it stays busy until then.
    await ask(["assets", asset.name, "review"], { instance }, { decision, batches: shown, reason, who }).catch(
      (error) => setSending({ error }),
    );
  };
  const choice = ([value, title, meaning, obstacle]) => html`<label class="option">
    <input type="radio" name="decision" value=${value} required disabled=${Boolean(obstacle)}
      onChange=${() => setDecision(value)} />
    <span><b>${title}</b><small class="quiet">${obstacle || meaning}</small></span>
  </label>`;
  const stands = asset.version ? `version ${asset.version} is published` : "nothing is published";
  return html`<${Card} title="Decide" note=${stands}>
    <form class="body" onSubmit=${send}>
      <div role="radiogroup" aria-label="Decision">${choices.map(choice)}</div>
      ${batches.length > 1 && html`<label>
        <input type="checkbox" onChange=${() => setForAll(!isForAll)} /> For all ${batches.length} batches</label>`}
      ${
        open.length > 0 &&
        html`
        <label class="field">Reason<textarea name="reason" rows="3" required maxlength="2000"
          placeholder="Kept with the decision" /></label>
        <label class="field">Your name<input name="who" maxlength="200" autocomplete="name"
          placeholder="By default, the server's user" /></label>
        ${error && html`<${Failure} error=${error} />`}
        <button class="button primary" disabled=${isBusy || problems.length > 0}>
          ${isBusy ? "Recording…" : (open.find(([value]) => value === decision)?.[1] ?? "Record the decision")}
        </button>`
      }
      <p class="quiet">${problems.length ? "A decision can be recorded once the project loads."
        : "If the data can be corrected, do that and run again instead."}</p>
    </form>
  <//>`;
}
