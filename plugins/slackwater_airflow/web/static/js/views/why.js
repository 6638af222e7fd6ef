// One job: why here, why then, what else was weighed, and what has happened to it.

import { airflowLink } from "../airflow.js";
import { get } from "../api.js";
import { fill, h } from "../dom.js";
import {
  count,
  duration,
  during,
  epoch,
  jobName,
  kg,
  localised,
  now,
  number,
  relative,
  time,
  money,
  words,
} from "../format.js";
import { badge, card, clipped, empty, facts, generated, jobBadges, moment, notice, table } from "../parts.js";
import { linkTo, route } from "../route.js";
import { jobControls } from "./job-controls.js";
import { pipelineCard } from "./pipeline.js";
import { receiptCard } from "./receipt.js";

const FALLBACKS = {
  no_signal: "No price or carbon signal was usable.",
  no_price: "The price was unknown.",
  no_carbon: "Carbon was unknown.",
  last_reservation: "Signals were stale or the planner was down, so it kept its reservation.",
  planner_error: "Planning on the signals failed.",
  store_down: "The store could not be reached.",
  last_good_config: "The configuration was broken, so the last good one was used.",
};

const fallbackBadge = (name) => name && badge(`Fallback: ${name}`, "warn", FALLBACKS[name]);

export default function why() {
  const node = h("div.stack");

  async function show(params, signal) {
    try {
      const page = await get(route().view, params, signal);
      fill(node, title(page), body(page.why, page.has_dag));
    } catch (error) {
      if (error.status !== 404 && error.status !== 422) throw error;
      const all = h("a", { href: linkTo("jobs", { shown: "all", search: params.task_id }) }, "See all jobs");
      fill(node, h("section.card", null, empty("No job to show", `${error.message} `, all, ".")));
    }
  }

  return { node, show };
}

function title(page) {
  const { job } = page.why;
  const { dag_id, run_id, task_id, map_index } = job.owner;
  const task = ["dags", dag_id, "runs", run_id, "tasks", task_id, ...(map_index >= 0 ? ["mapped", map_index] : [])];
  return h(
    "div.row.spread",
    null,
    h("div.job-title.row", null, clipped(jobName(job), "h2"), jobBadges(job)),
    job.is_booking ? badge("Booked through the API") : page.has_dag && airflowLink("a.button", task, "Open the task"),
    jobControls(page),
  );
}

function body(why, hasDag) {
  const main = [
    why.job.queued && notice("warn", "It has not started.", why.job.queued),
    reasonCard(why),
    why.pipeline && pipelineCard(why.pipeline, why.job.owner.task_id),
    why.shadow && shadowCard(why.shadow),
    why.receipt && receiptCard(why),
    historyCard(why),
  ];
  const side = [askedCard(why, hasDag), why.runs.length > 0 && runsCard(why.runs)];
  return h("div.with-side", null, h("div.stack", null, main), h("div.stack", null, side));
}

function reasonCard(why) {
  const { placing } = why;
  if (!placing) {
    const cause = "It started while the store was down, or its decisions are older than the policy's retention.";
    return card("Why here, why then", null, empty("No decision is stored", cause));
  }
  const decided = h("span.small.muted", null, `Decided ${relative(placing.made_at)}`);
  const reason = h("p.reason.prose", null, localised(placing.reason));
  const aside = [fallbackBadge(placing.fallback), why.generated && generated(), decided];
  return card("Why here, why then", aside, h("div.padded", null, reason, windowBar(why)), options(placing.options));
}

/** Its runs and its reservation, between its submission and its deadline. */
function windowBar({ job, asked, runs }) {
  const spans = runs
    .filter((run) => run.ended_at && run.started_at)
    .map((run) => [run.started_at, run.ended_at, "ended"]);
  if (job.start) spans.push([job.start, job.end, job.state === "running" ? "running" : "planned"]);
  const first = epoch(asked.submitted);
  const last = Math.max(epoch(job.deadline), first + 1, ...spans.map(([, end]) => epoch(end)));
  const at = (instant) => (100 * Math.max(epoch(instant) - first, 0)) / (last - first);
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
  const labels = [`Submitted ${time(first)}`, middle, `Deadline ${time(job.deadline)}`].filter(Boolean);
  return [
    h(
      "div.window",
      { "aria-hidden": "true" },
      spans.map((span) => mark(span)),
      lines.filter(Boolean).map((line) => mark(line, "i.now")),
    ),
    h(
      "div.row.spread.small.muted",
      null,
      labels.map((label) => h("span", null, label)),
    ),
  ];
}

function options({ chosen, runner_up, baseline }) {
  if (!chosen) return null;
  const rows = [
    ["Chosen", chosen],
    ["Runner-up", runner_up],
    ["At once, at home", baseline],
  ].filter(([, option]) => option);
  const figure =
    (field, format) =>
    ([, option]) => {
      const more =
        option !== chosen && option[field] !== null && chosen[field] !== null ? option[field] - chosen[field] : 0;
      return [
        format(option[field]),
        Math.abs(more) > 1e-9 && h("div.small.muted", null, `${more > 0 ? "+" : ""}${format(more)}`),
      ];
    };
  const columns = [
    ["Option", ([label]) => label, "nowrap"],
    ["Where", ([, option]) => clipped(`${option.site}/${option.pool}`), "place"],
    ["Start", ([, option]) => moment(option.start)],
    ["Cost", figure("cost_usd", money), "number"],
    ["CO₂e", figure("carbon_kg", kg), "number"],
    ["Score", figure("score", (score) => number(score, 3)), "number"],
  ];
  const note = [
    !runner_up && "There was no runner-up to weigh. ",
    "The lowest score wins: it weighs cost, carbon and delay as the policy says. The figures are those expected then.",
  ];
  return [table(columns, rows, ([, option]) => option === chosen), h("p.pager.small.muted", null, note)];
}

function shadowCard({ reason, settlement }) {
  const outcome = settlement
    ? `That would have saved ${money(settlement.would_save_usd)} and ${kg(settlement.would_save_kg)}.`
    : "What that would have saved is known once the job has ended and the signals are published.";
  const said = h("div.padded.prose", null, h("p", null, localised(reason)), h("p.muted", null, outcome));
  return card("What would have been done outside shadow mode", settlement?.generated && generated(), said);
}

function askedCard({ job, asked, at_once }, hasDag) {
  const listed = facts([
    job.image && ["Image", job.image],
    job.submitter && ["Submitted by", job.submitter],
    ["DAG", hasDag ? airflowLink("a", ["dags", job.owner.dag_id], job.owner.dag_id) : job.owner.dag_id],
    ["Run", job.owner.run_id],
    ["Job", h("code", null, job.id)],
    ["Needs", `${count(job.gpus, "GPU")} for ${duration(asked.duration_seconds)}`],
    asked.nodes > 1 && ["Nodes", number(asked.nodes)],
    asked.not_before && ["Not before", moment(asked.not_before)],
    ["Deadline", moment(job.deadline)],
    ["Home", job.home],
    ["May run at", asked.sites.join(", ")],
    asked.data_gb && ["Data", `${number(asked.data_gb, 2)} GB`],
    ["Interruptible", asked.interruptible ? "Yes" : "No"],
    asked.priority && ["Priority", number(asked.priority)],
    asked.team && ["Team", asked.team],
    at_once && ["Not shifted", at_once],
  ]);
  return card("What it asked for", null, h("div.padded", null, listed));
}

function runsCard(runs) {
  const item = (run) =>
    h(
      "div.pager",
      null,
      h(
        "div.row.spread",
        null,
        clipped(`${run.number}. ${run.site}/${run.pool}`),
        badge(words(run.outcome ?? (run.started_at ? "running" : "not started yet"))),
      ),
      run.started_at &&
        h(
          "div.small.muted",
          null,
          `From ${time(run.started_at)}`,
          run.ended_at && ` for ${duration(epoch(run.ended_at) - epoch(run.started_at))}`,
        ),
      run.detail && h("div.small.prose", null, run.detail),
      fallbackBadge(run.fallback),
    );
  return card("Runs", null, runs.map(item));
}

function historyCard({ decisions, more_decisions }) {
  const item = (made) =>
    h(
      "li",
      null,
      h("span.muted", null, moment(made.made_at)),
      h("span", null, badge(words(made.kind), "muted", `Policy ${made.policy_hash}`)),
      h("span.prose", null, localised(made.reason), " ", fallbackBadge(made.fallback)),
    );
  const more =
    more_decisions > 0 &&
    h(
      "p.pager.muted",
      null,
      `${count(more_decisions, "earlier one")}: see `,
      h("code", null, "slackwater explain"),
      ".",
    );
  return decisions.length > 0 && card("History", null, h("ol.history", null, decisions.map(item)), more);
}
