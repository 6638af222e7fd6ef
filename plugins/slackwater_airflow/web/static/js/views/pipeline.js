// The run that a job is a stage of, as one timeline.

import { h } from "../dom.js";
import { count, duration, during, epoch, kg, money, now, time, words } from "../format.js";
import { badge, card, clipped, facts, legend, signed } from "../parts.js";
import { linkTo } from "../route.js";

const HUES = { booked: "planned", waiting: "planned", running: "running", failed: "high", vanished: "high" };

export function pipelineCard(pipeline, ownStage) {
  const { stages, slack_seconds: slack } = pipeline;
  const first = epoch(pipeline.since);
  const last = Math.max(epoch(pipeline.deadline), first + 1, ...stages.map(({ end }) => (end ? epoch(end) : 0)));
  const at = (instant) => (100 * Math.max(epoch(instant) - first, 0)) / (last - first);
  const mark = (selector, start, end, hue) =>
    h(selector, { style: { left: `${at(start)}%`, width: `${at(end) - at(start)}%`, background: `var(--${hue})` } });

  const row = (stage) => [
    h(
      "div",
      null,
      h("a", { href: linkTo("job", { id: stage.job_id }), "aria-current": stage.name === ownStage }, clipped(stage.name)),
      h("div.small.muted", null, describe(stage)),
    ),
    h(
      "div",
      null,
      h(
        "div.window",
        { "aria-hidden": "true" },
        stage.end && mark(stage.critical ? "i.critical" : "i", stage.start, stage.end, HUES[stage.state] ?? "ended"),
        !pipeline.is_over && now() < last && mark("i.now", now(), now(), "text"),
        last > epoch(pipeline.deadline) && mark("i.now", pipeline.deadline, pipeline.deadline, "bad"),
      ),
      h("div.small.muted", null, when(stage)),
    ),
  ];
  const saving = [signed(pipeline.saving_usd, money), " and ", signed(pipeline.saving_kg, kg)];
  const summary = facts([
    ["Submitted", time(first)],
    ["Deadline", time(pipeline.deadline)],
    ["Slack left", slack === null ? "Unknown" : `${duration(slack)}${slack < 0 ? " late" : ""}`],
    [pipeline.is_over ? "Saving" : "Expected saving", [saving, ", against running the pipeline at once"]],
  ]);
  const key = legend([
    ["Planned", "planned"],
    ["Running", "running"],
    ["Ended", "ended"],
    ["Critical path", "card", "critical"],
  ]);
  const aside = pipeline.at_risk && badge("At risk", "bad", "It may miss its deadline.");
  return card("Its pipeline", aside, h("div.padded.stack", null, h("div.stages", null, stages.map(row)), key, summary));
}

const describe = ({ shards, gpus, sites }) =>
  [shards > 1 && count(shards, "shard"), count(gpus, "GPU"), ...sites].filter(Boolean).join(", ");

function when({ state, start, end, critical }) {
  const label = state === "booked" ? "Booked in advance" : words(state);
  return end ? `${label}, ${during(epoch(start), epoch(end))}${critical ? ", on the critical path" : ""}` : label;
}
