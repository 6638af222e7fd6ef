// The grid events, and every site's timeline, one below the other, so that they can be compared.

import { get } from "../api.js";
import { SPANS, Timeline, USUAL_SPAN } from "../charts/timeline.js";
import { fill, h } from "../dom.js";
import { number } from "../format.js";
import { choices, clipped, empty, heading, matches, paged, searchBox } from "../parts.js";
import { chosen } from "../route.js";
import { eventsCard } from "./events.js";
import { siteBadges, siteFigures, siteUse } from "./site-facts.js";

const PER_PAGE = 4;

export default function sites() {
  const search = searchBox("Search sites and zones", { from: null });
  const [events, spans, list, foot] = [h("div"), h("div"), h("div.stack"), h("div.card")];
  let cards = new Map();

  async function show(params, signal) {
    const [all, listed] = await Promise.all([get("sites", {}, signal), get("events", {}, signal)]);
    const found = all.filter((site) => matches(`${site.name} ${site.zone}`, params));
    const [shown, pager] = paged(found, params, "from", PER_PAGE);
    const hours = chosen(SPANS, params.hours, USUAL_SPAN);
    search.show(params);
    fill(events, eventsCard(listed, params));
    fill(spans, choices("Time ahead", "hours", SPANS, hours));
    fill(foot, pager, !found.length && empty("No site matches", "Search for a part of its name or its zone."));
    if (String([...cards.keys()]) !== String(shown.map((site) => site.name))) {
      cards = new Map(shown.map((site) => [site.name, siteCard()]));
      list.replaceChildren(...[...cards.values()].map((card) => card.node));
    }
    await Promise.all(shown.map((site) => cards.get(site.name).show(site, hours, signal)));
  }

  return { node: h("div.stack", null, events, h("div.row.spread", null, spans, search.node), list, foot), show };
}

function siteCard() {
  const [head, timeline] = [h("div"), new Timeline()];

  async function show(site, hours, signal) {
    const pools = site.pools.map((pool) => `${number(pool.gpus)} ${pool.gpu} ${pool.purchase}`);
    const about = h("span.small.muted.about", null, [site.zone, ...pools].filter(Boolean).join(" · "));
    fill(head, heading([site.name, siteBadges(site), about], `${siteFigures(site)} · ${siteUse(site)} in use`));
    await timeline.show(site.name, hours, 370, signal);
  }

  return {
    node: h("section.card", null, head, timeline.chart.node, h("div.chart-foot", null, timeline.key)),
    show,
  };
}
