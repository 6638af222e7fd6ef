// Numbers and times as text. A figure that is not known is a dash, never 0.

import { timeZone } from "./airflow.js";

export const UNKNOWN = "–";
const known =
  (format) =>
  (value, ...rest) =>
    value === null || value === undefined ? UNKNOWN : format(value, ...rest);

export const number = known((value, decimals = 0) =>
  value.toLocaleString("en-US", { maximumFractionDigits: decimals, signDisplay: "negative" }).replace("-", "−"),
);

/** Whole from 1,000 up, and with two significant digits where two decimals would show nothing. */
export const amount = known((value) => {
  const size = Math.abs(value) < 1e-9 ? 0 : Math.abs(value);
  const decimals = size >= 1000 ? 0 : 2;
  const fixed = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
  const text = size.toLocaleString("en-US", size && size < 0.01 ? { maximumSignificantDigits: 2 } : fixed);
  return size && value < 0 ? `−${text}` : text;
});

let currency = { code: "USD", usd_rate: 1 };

/** The server sends all money in USD. It is shown in the fleet's currency. */
export const setCurrency = (given) => (currency = given);
export const converted = (usd) => (usd === null ? null : usd / currency.usd_rate);
export const symbol = () =>
  new Intl.NumberFormat("en-US", { style: "currency", currency: currency.code }).formatToParts(0)[0].value;
export const prefix = () => symbol().replace(/[A-Z]$/, "$&\u00a0");
export const money = known((usd) => amount(converted(usd)).replace(/\d/, (digit) => prefix() + digit));
export const kg = known((value) => {
  const size = Math.abs(value);
  if (size >= 1e4) return `${number(value / 1000, 1)} t`;
  return size >= 1e-6 && size < 0.01 ? `${number(1000 * value, size < 1e-3 ? 3 : 1)} g` : `${amount(value)} kg`;
});
export const percent = known((share, decimals = 0) => `${number(100 * share, decimals)}%`);
export const count = (value, one, many = `${one}s`) => `${number(value)} ${value === 1 ? one : many}`;
export const words = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");

export const duration = known((seconds) => {
  const whole = Math.round(Math.abs(seconds));
  const minutes = Math.round(whole / 60);
  const hours = Math.round(whole / 3600);
  const pair = (large, unit, small, next) => `${large} ${unit}${small ? ` ${small} ${next}` : ""}`;
  if (whole < 90) return `${whole} s`;
  if (minutes < 60) return `${minutes} min`;
  if (hours < 48) return pair(Math.floor(minutes / 60), "h", minutes % 60, "min");
  return pair(Math.floor(hours / 24), "d", hours % 24, "h");
});

/** Epoch seconds, from those or from ISO 8601. */
export const epoch = (moment) => (typeof moment === "number" ? moment : Date.parse(moment) / 1000);

let skew = 0;
let calendar;

/** The server's clock counts, since the browser's may be wrong. */
export const setNow = (moment) => (skew = epoch(moment) - Date.now() / 1000);
export const now = () => Date.now() / 1000 + skew;

export function readTimeZone() {
  const fields = { weekday: "short", day: "numeric", month: "short", year: "numeric", timeZoneName: "short" };
  const clock = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
  calendar = new Intl.DateTimeFormat("en-US", { ...fields, ...clock, timeZone: timeZone() });
}

/** The weekday, day, month, year, hour, minute, second and timeZoneName in Airflow's time zone. */
export const local = (moment) =>
  Object.fromEntries(calendar.formatToParts(epoch(moment) * 1000).map((part) => [part.type, part.value]));

const clock = known((moment) => `${local(moment).hour}:${local(moment).minute}`);

export const time = known((moment) => {
  const { day, month, year, hour, minute } = local(moment);
  return `${day} ${month}${year === local(now()).year ? "" : ` ${year}`} ${hour}:${minute}`;
});

/** Between two times in epoch seconds. */
export const during = (start, end) => `${time(start)} to ${end - start < 86400 ? clock(end) : time(end)}`;

export const relative = known((moment) => {
  const ahead = epoch(moment) - now();
  if (Math.abs(ahead) < 5) return "now";
  return ahead > 0 ? `in ${duration(ahead)}` : `${duration(ahead)} ago`;
});

/** Stored reasons give their times in UTC, and their money in USD. */
export const localised = (text) =>
  text
    .replace(/\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ/g, (at) => (epoch(at) ? time(at) : at))
    .replace(/(\d[\d,]*(?:\.\d+)?) USD\b/g, (said, usd) =>
      currency.code === "USD" ? said : `${amount(converted(Number(usd.replaceAll(",", ""))))} ${currency.code}`,
    );

/** A submission's name, or else its task's. */
export const jobName = ({ name, owner }) => name ?? owner.task_id + (owner.map_index >= 0 ? `[${owner.map_index}]` : "");

const SIGNALS = {
  price_usd_per_mwh: { name: "Power price", unit: "$/MWh", colour: "price", decimals: 2 },
  carbon_g_per_kwh: { name: "Carbon", unit: "g/kWh", colour: "carbon", decimals: 0 },
  marginal_carbon_g_per_kwh: { name: "Marginal carbon", unit: "g/kWh", colour: "carbon", decimals: 0 },
  spot_usd_per_gpu_hour: { name: "Spot price", unit: "$/GPU-hour", colour: "spot", decimals: 3 },
};

/** `shown` turns a stored value into one in `unit`. */
export function signalKind(signal) {
  const kind = SIGNALS[signal] ?? { name: words(signal), unit: "", colour: "muted", decimals: 2 };
  const shown = kind.unit.startsWith("$") ? converted : (value) => value;
  return { ...kind, unit: kind.unit.replace("$", symbol), shown };
}
