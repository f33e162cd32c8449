// A drawing that can be dragged and zoomed. It scrolls as any element does, which serves touch and the keyboard.

import { html, useLayoutEffect, useRef, useState } from "../lib/html.js";

const [LEAST, READABLE, MOST] = [0.15, 0.8, 1.6];

/** `drawing` has a `width` and a `height`. `centre` is a point of it to bring into view when it or `room` changes. */
export function Viewport({ drawing, centre, room, children }) {
  const [frame, anchor] = [useRef(), useRef()];
  const [zoom, setZoom] = useState(1);
  const fitting = () =>
    Math.min(1, frame.current.clientWidth / drawing.width, frame.current.clientHeight / drawing.height);

  /** Keeps the point under `at`, by default the middle of the frame, where it is. */
  const zoomTo = (wanted, at) => {
    const [outer, inner] = [frame.current, frame.current.firstChild].map((element) => element.getBoundingClientRect());
    const { x, y } = at ?? { x: outer.x + outer.width / 2, y: outer.y + outer.height / 2 };
    anchor.current = { x: (x - inner.x) / zoom, y: (y - inner.y) / zoom, left: x - outer.x, top: y - outer.y };
    setZoom(Math.max(LEAST, Math.min(MOST, wanted)));
  };

  useLayoutEffect(() => {
    // A large graph is first a map, and a small one is first legible.
    const wanted = Math.max(fitting(), drawing.isDense && !centre ? 0.4 : fitting() > 0.6 ? 0 : READABLE);
    const { clientWidth, clientHeight } = frame.current;
    anchor.current = { x: 0, y: drawing.height / 2, ...centre, left: clientWidth / 2, top: clientHeight / 2 };
    setZoom(wanted);
  }, [drawing, room]);

  useLayoutEffect(() => {
    const { x, y, left, top } = anchor.current;
    frame.current.scrollTo(x * zoom - left, y * zoom - top);
  }, [zoom, drawing, room]);

  const wheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoomTo(zoom * Math.exp(-Math.max(-50, Math.min(50, event.deltaY)) / 200), { x: event.clientX, y: event.clientY });
  };
  const grab = (event) => {
    if (event.pointerType === "mouse" && !event.target.closest("a")) frame.current.setPointerCapture(event.pointerId);
  };
  const drag = ({ pointerId, pointerType, movementX, movementY }) => {
    if (pointerType === "mouse" && frame.current.hasPointerCapture(pointerId))
      frame.current.scrollBy(-movementX, -movementY);
  };
  const sized = (scale) => ({ width: `${drawing.width * scale}px`, height: `${drawing.height * scale}px` });
  return html`<div class="viewport">
    <div class="frame" ref=${frame} onWheel=${wheel} onPointerDown=${grab} onPointerMove=${drag}>
      <div class="sheet" style=${sized(zoom)}><div style=${{ ...sized(1), scale: String(zoom) }}>${children}</div></div>
    </div>
    <div class="choice zoom">
      <button aria-label="Zoom out" onClick=${() => zoomTo(zoom / 1.3)}>−</button>
      <button onClick=${() => zoomTo(fitting())}>Fit</button>
      <button aria-label="Zoom in" onClick=${() => zoomTo(zoom * 1.3)}>+</button>
    </div>
  </div>`;
}
