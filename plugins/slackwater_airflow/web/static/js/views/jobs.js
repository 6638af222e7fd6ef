// The list of jobs.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { jobName, kg, money, number } from "../format.js";
import { choices, clipped, empty, jobBadges, moment, offsetIn, pager, searchBox, signed, table } from "../parts.js";
import { chosen, linkTo, linkWith } from "../route.js";
import { activeFilters, filtersOf } from "./filters.js";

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
const FIRST_JOB = "Put a `CheapWindowSensor` or a `ShiftedPodOperator` in a DAG, or add the form with `slackwater init --with submit`.";
const NO_MATCH = ["No job matches", "Search for a part of its name, remove a filter, or choose All."];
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
  const link = h("a.clip", { href: linkTo("job", { id: job.id }), title: jobName(job) }, jobName(job));
  const lines = [job.image ?? job.owner.dag_id, job.submitter && `by ${job.submitter}`];
  return [link, lines.filter(Boolean).map((line) => clipped(line, "span.small.muted"))];
}

const team = (job) =>
  job.team && h("a.clip", { href: linkWith({ team: job.team, from: null }), title: "Only this team's jobs" }, job.team);

const COLUMNS = [
  ["Job", name, "name"],
  ["Team", team, "place"],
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
  const search = searchBox("Search by name, image, user or id", { from: null });
  const [filter, list, note] = [h("div.row"), h("section.card"), h("p.small.muted")];

  async function show(params, signal) {
    const shown = chosen(SHOWN, params.shown, "open");
    const offset = offsetIn(params.from, PER_PAGE);
    const days = ["ended", "late"].includes(shown) ? params.days : null;
    const wanted = { ...filtersOf(params), search: params.search, days };
    const filters = activeFilters({ ...params, days }, { days: "Last days" });
    search.show(params);
    fill(filter, choices("Jobs to show", "shown", SHOWN, shown, { from: null }), filters);
    const { total, rows } = await get("jobs", { shown, ...wanted, offset, limit: PER_PAGE }, signal);
    if (offset && !rows.length) return location.replace(linkWith({ from: offsetIn(offset, PER_PAGE, total) || null }));
    const none = Object.values(wanted).some(Boolean) ? NO_MATCH : NONE[shown];
    const columns = COLUMNS.filter(([, cell]) => cell !== team || rows.some((job) => job.team));
    fill(list, rows.length ? [table(columns, rows), pager("from", offset, PER_PAGE, total)] : empty(...none));
    const basis = "Savings are against running at once, at home. ~ marks one that is expected or estimated.";
    fill(note, rows.length > 0 && basis, rows.some((job) => job.generated) && " Some rest on generated signals.");
  }

  return { node: h("div.stack", null, h("div.row.spread", null, filter, search.node), list, note), show };
}
