// The list of jobs.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { kg, number, taskName, money } from "../format.js";
import { choices, clipped, empty, jobBadges, moment, offsetIn, pager, searchBox, signed, table } from "../parts.js";
import { chosen, linkTo, linkWith } from "../route.js";

const PER_PAGE = 25;
const SHOWN = [
  ["open", "Open"],
  ["running", "Running"],
  ["waiting", "Waiting"],
  ["at_risk", "At risk"],
  ["ended", "Ended"],
  ["late", "Late"],
  ["all", "All"],
];
const FIRST_JOB = "Put a `CheapWindowSensor` or a `ShiftedPodOperator` in a DAG, or trigger `slackwater_submit_job`.";
const NONE = {
  open: ["Nothing is running or waiting", FIRST_JOB],
  running: ["Nothing is running", "Waiting jobs start by themselves. To start one early, open it and choose Run now."],
  waiting: ["Nothing is waiting", FIRST_JOB],
  at_risk: ["No job is at risk", "Every open job is planned to end by its deadline."],
  ended: ["No job has ended yet", "Each gets a receipt when it does."],
  late: ["No job was late", "One that ends after its deadline is listed here."],
  all: ["There are no jobs yet", FIRST_JOB],
};

const isOpen = (job) => job.state === "waiting" || job.state === "running";

function saving(field, format) {
  return (job) => [job[field] !== null && (isOpen(job) || job.estimated) && "~ ", signed(job[field], format)];
}

function place(job) {
  if (!job.site) return h("span.muted", null, isOpen(job) ? "No room" : "Never ran");
  const away = job.site !== job.home && clipped(`from ${job.home}`, "span.small.muted");
  return [clipped(job.pool ? `${job.site}/${job.pool}` : job.site), away];
}

function name(job) {
  const link = h("a.clip", { href: linkTo("job", { id: job.id }), title: taskName(job.owner) }, taskName(job.owner));
  return [link, clipped(job.owner.dag_id, "span.small.muted")];
}

const COLUMNS = [
  ["Task and DAG", name, "name"],
  ["State", (job) => h("div.row", null, jobBadges(job))],
  ["GPUs", (job) => number(job.gpus), "number"],
  ["Where", place, "place"],
  ["Start", (job) => moment(job.start ?? job.started_at)],
  ["End", (job) => moment(job.end)],
  ["Deadline", (job) => moment(job.deadline)],
  ["Saving", saving("saving_usd", money), "number"],
  ["CO₂e avoided", saving("saving_kg", kg), "number"],
];

export default function jobs() {
  const search = searchBox("Search by task, DAG or job id", { from: null });
  const [filter, list, note] = [h("div"), h("section.card"), h("p.small.muted")];

  async function show(params, signal) {
    const shown = chosen(SHOWN, params.shown, "open");
    const offset = offsetIn(params.from, PER_PAGE);
    search.show(params);
    fill(filter, choices("Jobs to show", "shown", SHOWN, shown, { from: null }));
    const { total, rows } = await get("jobs", { shown, search: params.search, offset, limit: PER_PAGE }, signal);
    if (offset && !rows.length) return location.replace(linkWith({ from: offsetIn(offset, PER_PAGE, total) || null }));
    const none = params.search ? ["No job matches", "Search for a part of its name, or choose All."] : NONE[shown];
    fill(list, rows.length ? [table(COLUMNS, rows), pager("from", offset, PER_PAGE, total)] : empty(...none));
    const basis = "Savings are against running at once, at home. ~ marks one that is expected or estimated.";
    fill(note, rows.length > 0 && basis, rows.some((job) => job.generated) && " Some rest on generated signals.");
  }

  return { node: h("div.stack", null, h("div.row.spread", null, filter, search.node), list, note), show };
}
