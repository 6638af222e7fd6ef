// The health of each feed, and of each series that plans rest on.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { number, percent, relative, signalKind, words } from "../format.js";
import { badge, card, clipped, empty, generated, moment, paged, prose, table } from "../parts.js";

const PER_PAGE = 20;
const TONES = { ok: "good", failing: "bad", overdue: "bad", stale: "warn", missing: "warn", unfetched: "warn" };
const LABELS = { ok: "Healthy", unfetched: "Not fetched yet" };

const state = (row) => badge(LABELS[row.state] ?? words(row.state), TONES[row.state]);
const troubledFirst = (rows) => rows.toSorted((a, b) => (a.state === "ok") - (b.state === "ok"));

const FEED_COLUMNS = [
  [
    "Feed",
    (feed) => [
      clipped(feed.name),
      clipped(feed.type + (feed.fallback ? `, then ${feed.fallback}` : ""), "span.small.muted"),
    ],
    "place",
  ],
  ["State", state],
  ["Last success", (feed) => (feed.succeeded_at ? relative(feed.succeeded_at) : "Never"), "nowrap"],
  ["Values until", (feed) => moment(feed.reaches)],
  ["Series", (feed) => number(feed.series), "number"],
  [
    "What to do",
    (feed) => [feed.error && h("div.bad", null, feed.error), h("div.muted", null, prose(feed.advice))],
    "prose.wide",
  ],
];

function error(series) {
  const { unit, decimals, shown } = signalKind(series.signal);
  return series.error === null ? number(null) : `${number(shown(series.error), decimals)} ${unit}`;
}

const SERIES_COLUMNS = [
  ["Zone", (series) => clipped(series.zone), "place"],
  ["Signal", (series) => signalKind(series.signal).name],
  ["State", (series) => h("div.row", null, state(series), series.generated && generated())],
  ["Known until", (series) => moment(series.known_until)],
  ["Forecast error, a day ahead", error, "number"],
  ["Inside the 80% band", (series) => percent(series.coverage), "number"],
];

export default function feeds() {
  const node = h("div.stack");

  async function show(params, signal) {
    const data = await get("feeds", {}, signal);
    const list = (name, columns, none) => {
      const [rows, pager] = paged(troubledFirst(data[name]), params, `${name}_from`, PER_PAGE);
      return rows.length ? [table(columns, rows), pager] : empty(...none);
    };
    const noFeed = [
      "There are no feeds",
      "Add one under `feeds` in `fleet.yaml`, then try it with `slackwater doctor`.",
    ];
    const noSeries = ["No site has a grid zone", "Give each site a `zone` or a `cloud_region` in `fleet.yaml`."];
    fill(
      node,
      card("Feeds", null, list("feeds", FEED_COLUMNS, noFeed)),
      card("Signals that plans rest on", null, list("series", SERIES_COLUMNS, noSeries)),
    );
  }

  return { node, show };
}
