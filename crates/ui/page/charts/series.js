// A chart with one step for each build or batch, so that a burst of them is as legible as a year.

import { millis, number, when } from "../lib/format.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/html.js";
import { go } from "../lib/route.js";
import uPlot from "../vendor/uplot/uPlot.esm.js";

const HEIGHT = 150;
const TONES = ["--accent", "--amber", "--violet", "--green", "--pink", "--quiet"];
const MARKS = {
  fail: "--red",
  stopped: "--red",
  failed: "--red",
  notice: "--amber",
  accepted: "--amber",
  champion: "--violet",
};
const dark = matchMedia("(prefers-color-scheme: dark)");

/**
 * `steps` are `{at, address, caption, mark, tick}`, and `lines` are `{label, values}`.
 * `band` is a low and a high value for each step, either of which may be null. `guides` are more such values, dashed.
 */
export function Series({ title, steps, lines, band, guides = [], format = number, tick = format, fromZero = true }) {
  const [holder, [hovered, setHovered]] = [useRef(), useState(null)];
  const drawn = JSON.stringify([steps, lines, band, guides]);
  useLayoutEffect(() => {
    let plot;
    const draw = () => {
      plot?.destroy();
      plot = chart(holder.current, { steps, lines, band, guides, tick, fromZero, onHover: setHovered });
    };
    // An asset may have a hundred charts, so those out of view are drawn later.
    const later = setTimeout(() => plot || draw(), 600);
    const seen = new IntersectionObserver((all) => all.some((one) => one.isIntersecting) && !plot && draw());
    const resized = new ResizeObserver(() => plot?.setSize({ width: holder.current.clientWidth, height: HEIGHT }));
    [seen, resized].forEach((observer) => observer.observe(holder.current));
    dark.addEventListener("change", draw);
    return () => {
      clearTimeout(later);
      [seen, resized].forEach((observer) => observer.disconnect());
      dark.removeEventListener("change", draw);
      plot?.destroy();
    };
  }, [drawn]);

  const place = hovered != null && hovered < steps.length ? hovered : steps.length - 1;
  const shown = ({ values }) => (values[place] == null ? "–" : format(values[place]));
  const key = (line, at) =>
    html`<span style=${{ "--tone": `var(${TONES[at % TONES.length]})` }}>${line.label} <b>${shown(line)}</b></span>`;
  return html`<figure class="card series">
    <figcaption>
      <h3>${title}</h3>
      ${lines[0].label ? html`<p class="legend">${lines.map(key)}</p>` : html`<b class="number">${shown(lines[0])}</b>`}
    </figcaption>
    <div class="plot" ref=${holder} role="img" aria-label="${title} over time"
      onClick=${() => hovered != null && go(steps[place].address)}></div>
    <p class="quiet caption" title=${steps[place].caption}>${steps[place].caption}</p>
  </figure>`;
}

function chart(holder, { steps, lines, band, guides, tick, fromZero, onHover }) {
  const style = getComputedStyle(holder);
  const tone = (name) => style.getPropertyValue(name);
  const axis = { stroke: tone("--quiet"), font: `11px ${style.fontFamily}`, ticks: { show: false } };
  const span = Math.abs(millis(steps.at(-1).at) - millis(steps[0].at)) / 86_400_000;
  const label = (step) => step && (step.tick ?? when(step.at, span > 0.9 ? "day" : "clock"));
  const unrepeated = (text, at, all) => (text === all[at - 1] ? null : text);
  const unseen = [...(band ?? []), ...guides].filter((values) => values?.some((value) => value != null));
  const range = (_, low, high) => {
    if (low == null) return [0, 1];
    const [from, to] = [fromZero ? Math.min(0, low) : low, fromZero ? Math.max(0, high) : high];
    const room = (to - from || Math.abs(to) || 1) * 0.1;
    return [from === 0 && fromZero ? 0 : from - room, to === from && fromZero ? 1 : to + room];
  };
  const line = (_, at) => {
    const stroke = tone(TONES[at % TONES.length]);
    return { stroke, width: 1.5, spanGaps: true, points: { show: steps.length <= 40, size: 5, fill: stroke } };
  };
  const options = {
    width: holder.clientWidth,
    height: HEIGHT,
    padding: [8, 14, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, points: { show: false } },
    scales: { x: { time: false, range: [-0.5, steps.length - 0.5] }, y: { range } },
    axes: [
      {
        ...axis,
        size: 26,
        gap: 8,
        space: 64,
        grid: { show: false },
        incrs: [1, 2, 5, 10, 20, 50, 100, 200, 500],
        values: (_, places) => places.map((place) => label(steps[place])).map(unrepeated),
      },
      {
        ...axis,
        size: 56,
        space: 28,
        grid: { stroke: tone("--line"), width: 1 },
        values: (_, values) => values.map((value) => tick(value)),
      },
    ],
    // The bounds are series only so that the scale makes room for them.
    series: [{}, ...lines.map(line), ...unseen.map(() => ({ paths: () => null, points: { show: false } }))],
    hooks: {
      drawAxes: [(plot) => drawBounds(plot, { steps, band, guides, tone })],
      draw: [(plot) => drawMarks(plot, { steps, values: lines[0].values, tone })],
      setCursor: [(plot) => onHover(plot.cursor.idx)],
    },
  };
  return new uPlot(options, [steps.map((_, place) => place), ...lines.map(({ values }) => values), ...unseen], holder);
}

function drawBounds(plot, { steps, band, guides, tone }) {
  const { ctx, bbox } = plot;
  const [x, y] = [(place) => Math.round(plot.valToPos(place, "x", true)), (value) => plot.valToPos(value, "y", true)];
  ctx.save();
  // A band with no guides is a spread, which is drawn as a bar behind each point.
  const half = guides.length ? 0.5 : Math.min(0.5, steps.length / 100);
  ctx.fillStyle = tone(guides.length ? "--band" : "--spread");
  steps.forEach((_, place) => {
    const [low, high] = band?.map((values) => values[place]) ?? [];
    if (low == null && high == null) return;
    const [top, bottom] = [high == null ? bbox.top : y(high), low == null ? bbox.top + bbox.height : y(low)];
    ctx.fillRect(x(place - half), top, x(place + half) - x(place - half), bottom - top);
  });
  Object.assign(ctx, { strokeStyle: tone("--faint"), lineWidth: devicePixelRatio });
  ctx.setLineDash([4 * devicePixelRatio, 3 * devicePixelRatio]);
  ctx.beginPath();
  for (const values of guides) {
    values.forEach((value, place) => {
      if (value == null) return;
      ctx[values[place - 1] == null ? "moveTo" : "lineTo"](x(place - 0.5), y(value));
      ctx.lineTo(x(place + 0.5), y(value));
    });
  }
  ctx.stroke();
  ctx.restore();
}

/** A diamond for a failure and a ring for the rest, at the top if the step has no value. */
function drawMarks(plot, { steps, values, tone }) {
  const [{ ctx, bbox }, size] = [plot, 4.5 * devicePixelRatio];
  ctx.save();
  steps.forEach(({ mark }, place) => {
    if (!MARKS[mark]) return;
    const [x, y] = [
      plot.valToPos(place, "x", true),
      values[place] == null ? bbox.top : plot.valToPos(values[place], "y", true),
    ];
    const isFailure = MARKS[mark] === "--red";
    Object.assign(ctx, {
      strokeStyle: tone(MARKS[mark]),
      fillStyle: tone(isFailure ? "--red" : "--card"),
      lineWidth: size / 3,
    });
    ctx.beginPath();
    if (isFailure)
      [
        [0, -1],
        [1, 0],
        [0, 1],
        [-1, 0],
      ].forEach(([right, down]) => ctx.lineTo(x + right * size, y + down * size));
    else ctx.arc(x, y, size * 0.8, 0, 2 * Math.PI);
    ctx.closePath();
    ctx.fill();
    ctx.stroke();
  });
  ctx.restore();
}
