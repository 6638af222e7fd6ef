// What the receipts add up to, by day, month, team, site and DAG.

import { apiUrl, get } from "../api.js";
import { drawDays } from "../charts/days.js";
import { Chart } from "../charts/plot.js";
import { fill, h } from "../dom.js";
import { converted, count, kg, money, number, prefix } from "../format.js";
import { card, choices, empty, heading, meter, paged, signed, table, tile } from "../parts.js";
import { chosen, linkWith } from "../route.js";
import { activeFilters, filtersOf } from "./filters.js";
import { savedTiles, shadowTile } from "./saved.js";
import { statementCard } from "./statement.js";

const PERIODS = [
  ["7", "7 days"],
  ["30", "30 days"],
  ["90", "90 days"],
  ["365", "1 year"],
];
const EXPORTS = [
  ["day", "Days"],
  ["month", "Months"],
  ["team", "Teams"],
  ["site", "Sites"],
  ["dag", "DAGs"],
  ["job", "Jobs"],
];
const GROUPS = {
  team: { title: "By team", column: "Team", none: "No team" },
  dag: { title: "By DAG", column: "DAG" },
  site: { title: "By the site where a job ended", column: "Site", none: "Never ran" },
  month: { title: "By UTC month, within the period", column: "Month" },
};
const COST = {
  field: "saving_usd",
  name: "Saved",
  hue: "price",
  format: money,
  shown: converted,
  ticks: () => ({ tickprefix: prefix() }),
};
const CARBON = {
  field: "saving_kg",
  name: "CO₂e avoided",
  hue: "carbon",
  format: kg,
  shown: (value) => value,
  ticks: () => ({ ticksuffix: " kg" }),
};
const PER_PAGE = 10;

export default function savings() {
  const [bar, tiles, groups, notes] = [h("div.row.spread"), h("div.tiles"), h("div"), h("p.small.muted")];
  const statement = h("div");
  const charts = [COST, CARBON].map((figure) => ({ figure, chart: new Chart() }));
  const chartCard = ({ figure, chart }) => h("section.card", null, heading(`${figure.name}, by UTC day`), chart.node);
  const days = h("div.halves", { hidden: true }, charts.map(chartCard));

  async function show(params, signal) {
    const selection = { days: chosen(PERIODS, params.days, "30"), ...filtersOf(params) };
    const [data, hasReview, statements] = await Promise.all([
      get("savings", selection, signal),
      get("has-review", {}, signal),
      get("statements", { month: params.month, site: params.site }, signal),
    ]);
    fill(statement, statementCard(statements));
    const { total } = data;
    days.hidden = !total.jobs;
    fill(bar, controls(selection, params, hasReview));
    const covered = { days: selection.days, team: params.team, site: params.site, dag: params.dag };
    fill(tiles, total.jobs > 0 && [savedTiles(total, covered), lossTile(total)], shadowTile(data.shadow));
    fill(notes, total.jobs > 0 && caveats(total));
    if (!total.jobs) {
      const advice =
        "A saving is counted when a job ends. Choose a longer period, or see the Jobs tab for what is expected.";
      return fill(groups, h("section.card", null, empty("No job ended in this period", advice)));
    }
    const tables = Object.keys(GROUPS).map((name) => group(name, data[`by_${name}`], params));
    fill(groups, h("div.halves", null, tables));
    await Promise.all(charts.map(({ chart, figure }) => drawDays(chart, data, figure)));
  }

  return { node: h("div.stack", null, bar, tiles, days, statement, groups, notes), show };
}

function controls(selection, params, hasReview) {
  const download = ([by, label]) => h("a", { href: apiUrl("savings.csv", { ...selection, by }), download: true }, label);
  return [
    h(
      "div.row",
      null,
      choices("Period", "days", PERIODS, selection.days),
      activeFilters(params),
      hasReview && h("a", { href: "reviews/latest" }, "Latest weekly review"),
    ),
    h(
      "div.row.small.muted",
      null,
      "Export CSV",
      h("div.choices", { role: "group", "aria-label": "Export CSV" }, EXPORTS.map(download)),
    ),
  ];
}

function lossTile(total) {
  const note = total.negative ? "Their losses are in the totals" : "None cost more than without shifting";
  return tile({ label: "Jobs that cost more", figure: `${number(total.negative)} of ${number(total.jobs)}`, note });
}

function group(name, sums, params) {
  const { title, column, none } = GROUPS[name];
  const largest = Math.max(...sums.map((sum) => Math.abs(sum.saving_usd)));
  const link = ({ key }) => {
    if (key === null) return h("span.muted", null, none);
    return name === "month" ? key : h("a.clip", { href: linkWith({ [name]: key }), title: key }, key);
  };
  const columns = [
    [column, link, "name"],
    ["Jobs", (sum) => number(sum.jobs), "number"],
    ["", (sum) => meter([Math.abs(sum.saving_usd) / largest, sum.saving_usd < 0 ? "high" : "price"]), "share"],
    ["Saved", (sum) => signed(sum.saving_usd, money), "number"],
    ["CO₂e avoided", (sum) => signed(sum.saving_kg, kg), "number"],
  ];
  const [rows, pager] = paged(sums, params, `${name}_from`, PER_PAGE);
  return card(title, null, table(columns, rows), pager);
}

function caveats({ generated, estimated, unknown, unqueued, unqueued_saving_usd }) {
  return [
    "A saving is the bill of all jobs started at once at home, less the bill of what ran. It can be negative.",
    generated && `Receipts that rest on generated signals, not real ones: ${number(generated)}.`,
    estimated &&
      `Estimated until their signals are published and earlier jobs have ended, in the paler bars: ${count(estimated, "receipt")}.`,
    unknown && `Left out of the money, because a price is missing: ${count(unknown, "receipt")}.`,
    unqueued &&
      `Left out, because their baseline knew no queue: ${count(unqueued, "earlier receipt")}, which claim ${money(unqueued_saving_usd)}.`,
  ]
    .filter(Boolean)
    .join(" ");
}
