// One job: why here, why then, what else was weighed, and what has happened to it.

import { airflowLink } from "../airflow.js";
import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { count, duration, epoch, jobName, kg, localised, money, number, time, words } from "../format.js";
import { badge, card, clipped, empty, facts, generated, jobBadges, moment, notice } from "../parts.js";
import { linkTo, route } from "../route.js";
import { jobControls } from "./job-controls.js";
import { pipelineCard } from "./pipeline.js";
import { fallbackBadge, reasonCard } from "./reason.js";
import { receiptCard } from "./receipt.js";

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
