// Each state has a shape of its own, so that none is told by colour alone.

import { html } from "./html.js";

const RING = "M8 1.8a6.2 6.2 0 1 0 0 12.4A6.2 6.2 0 0 0 8 1.8";
const TICK = `${RING}M5.3 8.2l1.9 1.9 3.6-3.9`;
const CROSS = "M3.5 3.5l9 9M12.5 3.5l-9 9";
const CLOCK = `${RING}M8 4.8V8l2.2 1.4`;
const LEVEL = "M3.5 6h9M3.5 10h9";
const SHAPES = {
  published: TICK,
  built: TICK,
  passed: TICK,
  pass: TICK,
  accepted: TICK,
  rebaselined: TICK,
  promoted: TICK,
  fresh: LEVEL,
  unchanged: LEVEL,
  stopped: "M5.4 1.8h5.2l3.6 3.6v5.2l-3.6 3.6H5.4l-3.6-3.6V5.4zM5.3 8h5.4",
  failed: CROSS,
  fail: CROSS,
  rejected: CROSS,
  notice: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
  decided: CLOCK,
  queued: "M3.5 8h.1M8 8h.1M12.5 8h.1",
  stale: "M13.5 8a5.5 5.5 0 1 1-1.7-4M12.5 1.5v3h-3",
  skipped: "M3 4l4 4-4 4M9 4l4 4-4 4",
  running: "M14 8a6 6 0 1 1-6-6",
  champion: "M8 1.8l1.9 4 4.3.6-3.1 3 .7 4.4L8 11.7l-3.8 2.1.7-4.4-3.1-3 4.3-.6z",
};

export function Icon({ state }) {
  return html`<svg class="icon ${state}" viewBox="0 0 16 16" aria-hidden="true">
    <path d=${SHAPES[state] ?? RING} /></svg>`;
}
