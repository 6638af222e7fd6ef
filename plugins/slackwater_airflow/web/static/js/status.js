// What stands above every view: the switch that pauses shifting, and what is wrong just now.

import { callApi, get } from "./api.js";
import { confirmThen } from "./confirm.js";
import { fill, h } from "./dom.js";
import { count, local, setCurrency, setNow, time } from "./format.js";
import { notice, prose } from "./parts.js";
import { linkTo } from "./route.js";

const TONES = { error: "bad", warning: "warn", info: "info" };
const DETAILS = {
  at_risk: ["See the jobs", linkTo("jobs", { shown: "at_risk" })],
  waiting: ["See the jobs", linkTo("jobs", { shown: "waiting" })],
  endpoints: ["See the endpoints", linkTo("endpoints")],
  sites: ["See the events", linkTo("sites")],
  feeds: ["See the feeds", linkTo("feeds")],
};

const PAUSE = {
  title: "Pause all shifting?",
  text: "Every waiting and new job takes the earliest room at home, and none waits or moves for a saving. Capacity and power limits still hold.",
  field: "Reason (optional)",
  action: "Pause shifting",
  act: (reason) => callApi("pause", { reason }),
};

const RESUME = {
  title: "Resume shifting?",
  text: "Jobs that still wait are planned again for cost and carbon, within their deadlines.",
  action: "Resume shifting",
  act: () => callApi("resume"),
};

const SHOWN_AT_ONCE = 2;

/** The overview lists every problem. Another view has only those that it explains, and a count. */
export async function showStatus(view, signal) {
  const status = await get("status", {}, signal);
  setNow(status.now);
  setCurrency(status.currency);
  const { hour, minute, second, timeZoneName } = local(status.now);
  const updated = h("span.small.muted", null, `Updated ${hour}:${minute}:${second} ${timeZoneName}`);
  const listed = status.notices.filter((one) => !view || one.view === view).map((one) => problem(one, !view));
  fill(document.getElementById("controls"), view && problemCount(status.notices), updated, pauseSwitch(status));
  const rollout = status.rollout && ["", "savings"].includes(view) && problem(status.rollout, false);
  fill(document.getElementById("notices"), folded(listed), status.pause && pauseNotice(status.pause), rollout);
}

function problemCount(notices) {
  const tone = notices.some((one) => one.level === "error") ? "bad" : "warn";
  return notices.length > 0 && h(`a.badge.${tone}`, { href: linkTo("") }, count(notices.length, "problem"));
}

function folded(notices) {
  if (notices.length <= SHOWN_AT_ONCE) return notices;
  const [first, ...rest] = notices;
  const summary = h("summary", { "data-key": "problems" }, count(rest.length, "more problem"));
  return [first, h("details.more-notices", null, summary, rest)];
}

function pauseSwitch({ pause, may_pause }) {
  const change = pause ? RESUME : PAUSE;
  const title = !may_pause && "This takes the right to edit pools, which the Op role has.";
  const attributes = { title, disabled: !may_pause, "data-key": "pause", onclick: () => confirmThen(change) };
  return h(pause ? "button.primary" : "button", attributes, change.action);
}

function pauseNotice({ by, since, reason }) {
  const who = `${by} paused it at ${time(since)}${reason ? `: “${reason}”` : ""}.`;
  return notice("info", "Shifting is paused.", `${who} Jobs take the earliest room.`);
}

function problem({ level, title, text, view }, linked) {
  const link = linked && view && h("a", { href: DETAILS[view][1] }, DETAILS[view][0]);
  return notice(TONES[level], title, prose(text), link);
}
