// Numbers and times as people read them. Times are in the project's zone.

const whole = new Intl.NumberFormat("en");
const precise = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const FORMS = {
  time: { day: "numeric", month: "short", year: "numeric", hour: "2-digit", minute: "2-digit" },
  date: { day: "numeric", month: "short", year: "numeric" },
  day: { day: "numeric", month: "short" },
  clock: { hour: "2-digit", minute: "2-digit" },
};
let [zone, forms] = ["UTC", {}];

export function setZone(name) {
  if (name !== zone) [zone, forms] = [name, {}];
}

/** The server gives an instant as text, or as microseconds. */
export const millis = (instant) => (typeof instant === "number" ? instant / 1000 : Date.parse(instant));

export function when(instant, form = "time") {
  forms[form] ??= new Intl.DateTimeFormat("en-GB", { ...FORMS[form], timeZone: zone });
  const date = new Date(millis(instant));
  return isNaN(date) ? "out of range" : forms[form].format(date);
}

export const exactly = (instant) => `${when(instant)} ${zone}`;

export function ago(instant) {
  const minutes = (Date.now() - millis(instant)) / 60_000;
  if (minutes < 1) return "just now";
  if (minutes < 90) return `${Math.round(minutes)} min ago`;
  if (minutes < 36 * 60) return `${Math.round(minutes / 60)} h ago`;
  return minutes < 30 * 1440 ? `${Math.round(minutes / 1440)} days ago` : when(instant, "date");
}

export const number = (value) => (Math.abs(value) >= 1000 ? whole.format(Math.round(value)) : precise.format(value));
export const compact = (value) => short.format(value);
export const counted = (count, one, many = `${one}s`) => `${whole.format(count)} ${count === 1 ? one : many}`;
export const percent = (share) => `${Number((share * 100).toPrecision(share < 0.1 ? 2 : 3))}%`;
export const metric = (value) => (Math.abs(value) < 100 ? value.toFixed(3) : number(value));
export const capital = (text) => text[0].toUpperCase() + text.slice(1);

export function duration(seconds) {
  const [size, unit] =
    [
      [86_400 * 2, "d"],
      [3600 * 2, "h"],
      [120, "min"],
      [1, "s"],
    ].find(([least]) => Math.abs(seconds) >= least) ?? [];
  return unit ? `${compact(unit === "s" ? seconds : (seconds * 2) / size)} ${unit}` : `${compact(seconds * 1000)} ms`;
}

export const bytes = (count) => (count >= 1e9 ? `${compact(count / 1e9)} GB` : `${compact(count / 1e6)} MB`);

/** What a check observed, which may be of any type. */
export const observed = (value) => (typeof value === "number" ? number(value) : String(value ?? "–"));
