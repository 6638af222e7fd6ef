// The buttons that change one job: run now, priority and cancel.

import { callApi } from "../api.js";
import { confirmThen } from "../confirm.js";
import { h } from "../dom.js";
import { epoch, jobName, now, time } from "../format.js";

const EDITORS = "This takes the right to edit the DAG's task instances, which the User role has.";
const OPERATORS = "This takes the right to edit pools, which the Op role has, and the DAG's task instances.";

export function jobControls({ why: { job, asked }, can_cancel, may_change, may_set_priority }) {
  const order = (name, body) => callApi(`jobs/${encodeURIComponent(job.id)}/${name}`, body);
  const button = (selector, label, refusal, change) =>
    h(selector, { disabled: !!refusal, title: refusal, "data-job": job.id, onclick: () => confirmThen(change) }, label);
  const isPlanned = !job.is_booking && (job.state === "waiting" || job.state === "running");
  return [
    isPlanned && button("button", "Priority", !may_set_priority && OPERATORS, priority(job, asked, order)),
    can_cancel && button("button", "Cancel job", !may_change && EDITORS, cancel(job, order)),
    isPlanned &&
      job.state === "waiting" &&
      button("button.primary", "Run now", !may_change && EDITORS, runNow(job, asked, order)),
  ];
}

function runNow(job, { not_before }, order) {
  const held =
    not_before &&
    epoch(not_before) > now() &&
    ` Its task allows no start before ${time(not_before)}, and that still holds.`;
  return {
    title: `Run ${jobName(job)} now?`,
    text: ["It takes the earliest room that makes no other job late, and gives up the saving that it waits for.", held],
    action: "Run now",
    act: () => order("run-now"),
  };
}

const priority = (job, asked, order) => ({
  title: `Change the priority of ${jobName(job)}?`,
  text: "When not all jobs can be on time, the higher priority wins. It does not make a job that is on time start sooner.",
  field: "Priority",
  attributes: { type: "number", step: 1, required: true, value: asked.priority },
  action: "Change priority",
  act: (text) => order("priority", { priority: Number(text) }),
});

const cancel = (job, order) => ({
  title: `Cancel ${jobName(job)}?`,
  text: job.is_booking
    ? "Its GPUs go to other jobs. Whoever booked them must stop the work."
    : "Its task fails without a retry, and anything that it has started is stopped.",
  action: "Cancel job",
  dismiss: "Keep it",
  act: () => order("cancel"),
});
