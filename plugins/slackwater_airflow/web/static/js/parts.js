// The parts that the views are made of. A tone is a class of theme.css: good, warn, bad, info, accent or muted.

import { navigate } from "./airflow.js";
import { h } from "./dom.js";
import { localised, number, relative, time, words } from "./format.js";
import { linkWith } from "./route.js";

export const badge = (text, tone = "muted", title = null) => h(`span.badge.${tone}`, { title }, text);
export const clipped = (text, selector = "span") => h(`${selector}.clip`, { title: text }, text);
export const generated = () => badge("Generated", "warn", "These figures rest on made-up signals, not real ones.");
export const estimated = () =>
  badge("Estimated", "info", "A signal is not published yet, or an earlier job has not ended.");

/** Text in which code stands between backticks. */
export const prose = (text) =>
  localised(text)
    .split("`")
    .map((piece, index) => (index % 2 ? h("code", null, piece) : piece));

export const empty = (title, advice, ...more) => h("p.empty", null, h("strong", null, title), prose(advice), more);

export const heading = (title, ...aside) =>
  h("header.row.spread", null, h("h2.row", null, title), h("div.row", null, aside));

export const card = (title, aside, ...body) => h("section.card", null, heading(title, aside), body);

export function notice(tone, title, text, link = null) {
  const said = h("p.prose", null, h("strong", null, localised(title)), " ", h("span", null, text));
  return h(`div.notice.${tone}`, null, said, link);
}

export function tile({ label, figure, note, href, tone = "", flags = [] }) {
  return h(
    href ? "a.card.tile" : "div.card.tile",
    { href },
    h("div.label.row.spread", null, label, h("span.row", null, flags)),
    h(`div.figure.${tone}`, null, figure),
    h("div.small.muted", null, note),
  );
}

/** Links that set one choice of the view. `options` are [value, label] pairs. */
export function choices(label, name, options, current, alsoSet = {}) {
  const link = ([value, text]) =>
    h(
      "a",
      { href: linkWith({ [name]: value, ...alsoSet }), "aria-current": value === current, "data-key": name + value },
      text,
    );
  return h("div.choices", { role: "group", "aria-label": label }, options.map(link));
}

/** `columns` are [heading, row => cell, class]. */
export function table(columns, rows, isPicked = () => false) {
  const head = columns.map(([title, , kind = ""]) => h(`th.${kind}`, { scope: "col" }, title));
  const line = (row) =>
    h(
      isPicked(row) ? "tr.picked" : "tr",
      null,
      columns.map(([, cell, kind = ""]) => h(`td.${kind}`, null, cell(row))),
    );
  return h(
    "div.scrolls",
    null,
    h("table", null, h("thead", null, h("tr", null, head)), h("tbody", null, rows.map(line))),
  );
}

/** The offset that the address gives, kept within the list. */
export function offsetIn(text, size, total = Infinity) {
  const page = Math.min(Math.floor((Number.parseInt(text, 10) || 0) / size), Math.ceil(total / size) - 1);
  return Math.max(page, 0) * size;
}

export function pager(name, offset, size, total) {
  if (total <= size) return null;
  const step = (text, to) => {
    const onclick = () => navigate(linkWith({ [name]: to || null }));
    return h("button", { onclick, disabled: to < 0 || to >= total, "data-key": name + text }, text);
  };
  const shown = `${number(offset + 1)} to ${number(Math.min(offset + size, total))} of ${number(total)}`;
  const buttons = h("div.row", null, step("Previous", offset - size), step("Next", offset + size));
  return h("div.pager.row.spread", null, h("span.muted", null, shown), buttons);
}

/** One page of a list that the server sent whole, and its pager. */
export function paged(rows, params, name, size) {
  const offset = offsetIn(params[name], size, rows.length);
  return [rows.slice(offset, offset + size), pager(name, offset, size, rows.length)];
}

/** A box that keeps the choice `search` up to date. Make it once, and call `show` with each new address. */
export function searchBox(label, alsoSet) {
  let waiting;
  const oninput = () => {
    clearTimeout(waiting);
    const apply = () => node.isConnected && location.replace(linkWith({ search: node.value.trim(), ...alsoSet }));
    waiting = setTimeout(apply, 250);
  };
  const node = h("input", { type: "search", placeholder: label, "aria-label": label, maxlength: 200, oninput });
  return { node, show: (params) => document.activeElement === node || (node.value = params.search ?? "") };
}

export const matches = (text, params) => text.toLowerCase().includes((params.search ?? "").toLowerCase());

/** `shares` are [share of the width, colour's variable] pairs. */
export function meter(...shares) {
  const part = ([share, colour]) =>
    h("i", { style: { width: `${100 * (share || 0)}%`, background: `var(--${colour})` } });
  return h("div.meter", { "aria-hidden": "true" }, shares.map(part));
}

/** `entries` are [label, colour's variable, class of the swatch]. */
export function legend(entries) {
  const entry = ([label, colour, kind = ""]) =>
    h("span", null, h(`i.${kind}`, { style: { background: `var(--${colour})` } }), label);
  return h("div.legend.row", null, entries.filter(Boolean).map(entry));
}

export function facts(pairs) {
  return h(
    "dl.facts",
    null,
    pairs.filter(Boolean).map(([name, value]) => [h("dt", null, name), h("dd.prose", null, value)]),
  );
}

export const moment = (at) => h("time.nowrap", { datetime: at, title: at && `${at}, ${relative(at)}` }, time(at));

/** A saving, which is red where it is a loss. */
export const signed = (value, format) => h(value < -1e-9 ? "span.bad" : "span", null, format(value));

const STATE_TONES = { running: "accent", waiting: "info", succeeded: "good", failed: "bad", vanished: "bad" };

export function jobBadges(job) {
  return [
    job.queued ? badge("In Kueue's queue", "warn", job.queued) : badge(words(job.state), STATE_TONES[job.state]),
    job.at_risk && badge("At risk", "bad", "It may miss its deadline."),
    job.on_time === false && badge("Late", "bad"),
  ];
}
