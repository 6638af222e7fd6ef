// Grid events by name, with a button that ends one.

import { post } from "../api.js";
import { confirmThen } from "../confirm.js";
import { h } from "../dom.js";
import { during, epoch, localised, money, number, words } from "../format.js";
import { badge, card, clipped, paged } from "../parts.js";
import { stressBadge } from "./site-facts.js";

const PER_PAGE = 5;
const TONES = { in_force: "accent", ahead: "info", over: "muted" };

export function eventsCard({ rows, may_end }, params) {
  const [shown, pager] = paged(rows, params, "events_from", PER_PAGE);
  const items = shown.map((row) => item(row, may_end));
  return rows.length > 0 && card("Grid events", null, h("ul.events", null, items), pager);
}

function item({ event, state, can_end }, allowed) {
  const terms = [
    stressBadge(event.stress),
    event.limit_kw !== null && badge(`Limit ${number(event.limit_kw, 1)} kW`, "bad"),
    event.surcharge_usd_per_mwh !== null && badge(`+${money(event.surcharge_usd_per_mwh)}/MWh`, "warn"),
  ];
  const about = [event.site ?? event.zone, during(epoch(event.start), epoch(event.end)), event.source];
  return h(
    "li",
    null,
    h(
      "div",
      null,
      h("div.row", null, clipped(event.id, "strong"), badge(words(state), TONES[state]), terms),
      h("div.small.muted.prose", null, about.join(" · ")),
      event.reason && h("div.prose", null, localised(event.reason)),
    ),
    can_end && endButton(event, state, allowed),
  );
}

function endButton({ id }, state, allowed) {
  const action = state === "ahead" ? "Withdraw" : "End now";
  const change = {
    title: `${state === "ahead" ? "Withdraw" : "End"} ${id}?`,
    text: "Its stress, power limit and surcharge no longer apply, and waiting jobs are planned again.",
    action,
    act: () => post("end-event", { name: id }),
  };
  const title = !allowed && "This takes the right to edit pools, which the Op role has.";
  return h("button", { title, disabled: !allowed, "data-key": `end ${id}`, onclick: () => confirmThen(change) }, action);
}
