// Asks the server, and asks again whenever the store or the project has changed.

import { setZone } from "./format.js";
import { createContext, useContext, useEffect, useLayoutEffect, useMemo, useState } from "./html.js";
import { search } from "./route.js";

export const Pulse = createContext();

/** Gives the reply's JSON, or throws an error with a `message` and perhaps a `hint`. */
export async function ask(path, query, body) {
  const sent = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  // A browser refuses to fetch from an address that has a password in it, as the page's own may.
  const address = `${location.origin}${location.pathname}api/${path.map(encodeURIComponent).join("/")}${search(query)}`;
  const reply = await fetch(address, sent).catch(() => {
    throw new Error("The server does not answer. Is `tidegate ui` still running?");
  });
  const json = await reply.json().catch(() => ({}));
  if (reply.ok) return json;
  throw Object.assign(new Error(`The server answered ${reply.status}.`), json.error);
}

/** The instance's latest pulse, which is taken once a second while the page can be seen. */
export function usePulse(instance) {
  const [state, setState] = useState({});
  useLayoutEffect(() => {
    let [timer, last, isOver] = [];
    const take = async () => {
      if (!last || !document.hidden) {
        const next = await ask(["pulse"], { instance }).then(
          (pulse) => ({ pulse }),
          (error) => ({ error }),
        );
        if (isOver) return;
        if (next.pulse) setZone(next.pulse.zone);
        // While a run goes on its timeline grows, though nothing else has changed.
        const isSame = !last?.error && !next.pulse?.going && JSON.stringify(next.pulse) === JSON.stringify(last?.pulse);
        if (!isSame || next.error) setState((last = { instance, pulse: last?.pulse, ...next }));
      }
      timer = setTimeout(take, 1000);
    };
    take();
    return () => ((isOver = true), clearTimeout(timer));
  }, [instance]);
  return state.instance === instance ? state : {};
}

/** `{data, error}`, both empty at first. What was shown stays until its successor has arrived. */
export function useData(path, query = {}) {
  const { stamp, instance, going } = useContext(Pulse);
  const [state, setState] = useState({});
  const request = useMemo(() => ({}), [JSON.stringify([path, query])]);
  useEffect(() => () => (request.isOver = true), [request]);
  useLayoutEffect(() => {
    const load = async () => {
      // One request at a time, so that a slow one is not piled upon during a run.
      request.isDue = true;
      if (request.isBusy) return;
      request.isBusy = true;
      while (request.isDue && !request.isOver) {
        request.isDue = false;
        const next = await ask(path, { ...query, instance }).then(
          (data) => ({ data }),
          (error) => ({ error }),
        );
        if (!request.isOver) setState(next);
      }
      request.isBusy = false;
    };
    load();
  }, [request, stamp, going?.run]);
  return state;
}

/** An asset's state, or what the run under way is doing to it; `stale` only where nothing graver holds. */
export function stateOf(asset, going, stale) {
  const now = going?.assets[asset.name];
  if (now && !now.status) return now.started ? "running" : "queued";
  if (now?.status === "failed" || now?.status === "skipped") return now.status;
  return asset.state === "published" && stale && Object.hasOwn(stale, asset.name) ? "stale" : asset.state;
}
