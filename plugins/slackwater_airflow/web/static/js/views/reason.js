// Why a job has its reservation: the reason, the time that it has in hand, and the options that it did not get.

import { h } from "../dom.js";
import { count, duration, during, epoch, jobName, kg, localised, money, now, number, relative, time } from "../format.js";
import { badge, card, clipped, empty, generated, moment, table } from "../parts.js";
import { linkTo } from "../route.js";

const FALLBACKS = {
  no_signal: "No price or carbon signal was usable.",
  no_price: "The price was unknown.",
  no_carbon: "Carbon was unknown.",
  last_reservation: "Signals were stale or the planner was down, so it kept its reservation.",
  planner_error: "Planning on the signals failed.",
  store_down: "The store could not be reached.",
  last_good_config: "The configuration was broken, so the last good one was used.",
};

export const fallbackBadge = (name) => name && badge(`Fallback: ${name}`, "warn", FALLBACKS[name]);

export function reasonCard(why) {
  const { placing } = why;
  if (!placing) {
    const cause = "It started while the store was down, or its decisions are older than the policy's retention.";
    return card("Why here, why then", null, empty("No decision is stored", cause));
  }
  const when = relative(placing.made_at).replace("now", "just now");
  const dated = why.job.state === "waiting" ? `Checked ${when}` : `As it stood ${when}, before it left the queue`;
  const reason = h("p.reason.prose", null, localised(placing.reason));
  const aside = [fallbackBadge(placing.fallback), why.generated && generated(), h("span.small.muted", null, dated)];
  const body = [h("div.padded", null, reason, windowBar(why)), options(placing.options), rivals(why.rivals)];
  return card("Why here, why then", aside, body);
}

/** Its runs, its reservation and its risk margin, between its submission and its deadline. */
function windowBar({ job, asked, runs, margin_seconds: margin }) {
  const spans = runs
    .filter((run) => run.ended_at && run.started_at)
    .map((run) => [run.started_at, run.ended_at, "ended"]);
  if (job.start) spans.push([job.start, job.end, job.state === "running" && !job.queued ? "running" : "planned"]);
  const first = epoch(asked.submitted);
  const last = Math.max(epoch(job.deadline), first + 1, ...spans.map(([, end]) => epoch(end)));
  const at = (instant) => (100 * Math.max(Math.min(epoch(instant), last) - first, 0)) / (last - first);
  const mark = ([start, end, hue], selector = "i") => {
    const style = {
      left: `${at(start).toFixed(1)}%`,
      width: `${(at(end) - at(start)).toFixed(1)}%`,
      background: `var(--${hue})`,
    };
    return h(selector, { style });
  };
  const lines = [
    job.start && now() < last && [now(), now(), "text"],
    last > epoch(job.deadline) && [job.deadline, job.deadline, "bad"],
  ];
  const slack = job.end && epoch(job.deadline) - epoch(job.end);
  const ends = job.start ? `Reserved ${during(epoch(job.start), epoch(job.end))}` : `Ended ${time(job.end)}`;
  const middle = spans.length > 0 && job.end && `${ends}, ${duration(slack)} ${slack < 0 ? "late" : "to spare"}`;
  const hasMargin = job.start && margin > 0;
  const labels = [
    `Submitted ${time(first)}`,
    middle,
    hasMargin && `Risk margin ${duration(margin)}`,
    `Deadline ${time(job.deadline)}`,
  ];
  return [
    h(
      "div.window",
      { "aria-hidden": "true" },
      hasMargin && mark([job.end, epoch(job.end) + margin, "medium"], "i.margin"),
      spans.map((span) => mark(span)),
      lines.filter(Boolean).map((line) => mark(line, "i.now")),
    ),
    h(
      "div.row.spread.small.muted",
      null,
      labels.map((label) => label && h("span", null, label)),
    ),
  ];
}

function options({ chosen, passed_over, runner_up, baseline }) {
  if (!chosen) return null;
  const isPassedOver = (one) => one && passed_over && ["site", "pool", "start"].every((key) => one[key] === passed_over[key]);
  const rows = [
    ["Chosen", chosen],
    ["Passed over", passed_over],
    ["Runner-up", !isPassedOver(runner_up) && runner_up],
    ["At once, at home", baseline],
  ].filter(([, option]) => option);
  const difference = (text) => h("div.small.muted", null, text);
  const figure =
    (field, format) =>
    ([, option]) => {
      const more = option[field] !== null && chosen[field] !== null ? option[field] - chosen[field] : 0;
      return [format(option[field]), Math.abs(more) > 1e-9 && difference(`${more > 0 ? "+" : ""}${format(more)}`)];
    };
  const start = ([, option]) => {
    const later = epoch(option.start) - epoch(chosen.start);
    return [moment(option.start), later !== 0 && difference(`${duration(later)} ${later > 0 ? "later" : "sooner"}`)];
  };
  const place = ([label, option]) => [label, clipped(`${option.site}/${option.pool}`, "span.small.muted")];
  const columns = [
    ["Option", place, "option"],
    ["Start", start, "nowrap"],
    ["Cost", figure("cost_usd", money), "number"],
    ["CO₂e", figure("carbon_kg", kg), "number"],
  ];
  return table(columns, rows, ([, option]) => option === chosen);
}

function rivals(found) {
  if (!found) return null;
  const { jobs, more_jobs, endpoints, expected_gpus: expected } = found;
  const named = [
    ...jobs.map((job) => [h("a", { href: linkTo("job", { id: job.id }) }, jobName(job)), ` (${count(job.gpus, "GPU")})`]),
    more_jobs > 0 && count(more_jobs, "other job"),
    ...endpoints.map((name) => `the endpoint ${name}`),
    expected >= 0.1 && `about ${number(expected, 1)} GPUs of jobs that recent days lead the planner to expect`,
  ].filter(Boolean);
  const listed = named.map((one, index) => [index > 0 && ", ", one]);
  return named.length > 0 && h("p.pager.rivals.prose", null, "Who needs the room that was passed over: ", listed, ".");
}
