// All that a screen shows is named in the address, after the `#`, so that any view can be shared or reloaded.

import { useLayoutEffect, useState } from "./html.js";

function read() {
  const [path, query] = location.hash.slice(1).split("?");
  // Names of assets and runs need no escaping, and a wrong one is only looked up.
  return { path: path.split("/").filter(Boolean), query: Object.fromEntries(new URLSearchParams(query)) };
}

export function useRoute() {
  const [route, setRoute] = useState(read);
  useLayoutEffect(() => addEventListener("hashchange", () => setRoute(read())), []);
  return route;
}

/** "?a=1", without what has no value. */
export function search(query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "" && value !== false);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** The address of a screen, in the present instance. */
export function link(path, query = {}) {
  const parts = path.filter(Boolean).map(encodeURIComponent);
  return `#/${parts.join("/")}${search({ instance: read().query.instance, ...query })}`;
}

/** The address of this screen, with some of its choices changed. */
export function varied(changes) {
  const { path, query } = read();
  return link(path, { ...query, ...changes });
}

export function go(address) {
  location.hash = address;
}
