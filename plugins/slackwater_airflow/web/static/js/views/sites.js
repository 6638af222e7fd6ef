// Every site's timeline, one below the other, so that they can be compared.

import { get } from "../api.js";
import { SPANS, Timeline, USUAL_SPAN } from "../charts/timeline.js";
import { fill, h } from "../dom.js";
import { money, number } from "../format.js";
import { choices, clipped, empty, heading, matches, moment, paged, searchBox, table } from "../parts.js";
import { chosen } from "../route.js";
import { siteBadges, siteFigures, siteUse, stressBadge } from "./site-facts.js";

const PER_PAGE = 4;

const EVENT_COLUMNS = [
  ["From", (event) => moment(event.start)],
  ["To", (event) => moment(event.end)],
  ["Stress", (event) => stressBadge(event.stress)],
  ["Power limit", (event) => event.limit_kw !== null && `${number(event.limit_kw, 1)} kW`, "number"],
  [
    "Surcharge",
    (event) => event.surcharge_usd_per_mwh !== null && `${money(event.surcharge_usd_per_mwh)}/MWh`,
    "number",
  ],
  ["Reason", (event) => event.reason, "prose"],
  ["Source", (event) => clipped(event.source), "place"],
];

export default function sites() {
  const search = searchBox("Search sites and zones", { from: null });
  const [spans, list, foot] = [h("div"), h("div.stack"), h("div.card")];
  let cards = new Map();

  async function show(params, signal) {
    const found = (await get("sites", {}, signal)).filter((site) => matches(`${site.name} ${site.zone}`, params));
    const [shown, pager] = paged(found, params, "from", PER_PAGE);
    const hours = chosen(SPANS, params.hours, USUAL_SPAN);
    search.show(params);
    fill(spans, choices("Time ahead", "hours", SPANS, hours));
    fill(foot, pager, !found.length && empty("No site matches", "Search for a part of its name or its zone."));
    if (String([...cards.keys()]) !== String(shown.map((site) => site.name))) {
      cards = new Map(shown.map((site) => [site.name, siteCard()]));
      list.replaceChildren(...[...cards.values()].map((card) => card.node));
    }
    await Promise.all(shown.map((site) => cards.get(site.name).show(site, hours, signal)));
  }

  return { node: h("div.stack", null, h("div.row.spread", null, spans, search.node), list, foot), show };
}

function siteCard() {
  const [head, events, timeline] = [h("div"), h("div"), new Timeline()];

  async function show(site, hours, signal) {
    const pools = site.pools.map((pool) => `${number(pool.gpus)} ${pool.gpu} ${pool.purchase}`);
    const about = h("span.small.muted.about", null, [site.zone, ...pools].filter(Boolean).join(" · "));
    fill(head, heading([site.name, siteBadges(site), about], `${siteFigures(site)} · ${siteUse(site)} in use`));
    const listed = (await timeline.show(site.name, hours, 370, signal)).events.filter(isNotable);
    const summary = h("summary", { "data-key": "events" }, `Grid events (${listed.length})`);
    fill(events, listed.length > 0 && h("details", null, summary, table(EVENT_COLUMNS, listed)));
  }

  return {
    node: h("section.card", null, head, timeline.chart.node, h("div.chart-foot", null, timeline.key), events),
    show,
  };
}

const isNotable = (event) => event.stress !== "low" || event.limit_kw !== null || event.surcharge_usd_per_mwh !== null;
