// Templates. What is put into one becomes a text node or an attribute's value, and is never read as markup.

import { h } from "preact";
import htm from "../vendor/htm/htm.mjs";

export { createContext, render } from "preact";
export * from "../vendor/preact/hooks.mjs";
export const html = htm.bind(h);
