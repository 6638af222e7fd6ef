// What is running, what waits, and what have we saved?

import { airflowLink } from "../airflow.js";
import { get } from "../api.js";
import { SPANS, Timeline, USUAL_SPAN } from "../charts/timeline.js";
import { fill, h } from "../dom.js";
import { count, epoch, jobName, now, number, relative } from "../format.js";
import { badge, card, choices, clipped, empty, meter, tile } from "../parts.js";
import { chosen, linkTo, linkWith } from "../route.js";
import { eventsCard } from "./events.js";
import { savedTiles, shadowTile } from "./saved.js";
import { siteBadges, siteFigures, siteUse } from "./site-facts.js";

const ROWS = 8;

export default function overview() {
  const [tiles, picker, spans, side] = [h("div.tiles"), h("div"), h("div"), h("div.stack")];
  const timeline = new Timeline();
  const foot = h("div.chart-foot", null, timeline.key, spans);
  const chart = h("section.card", { "aria-label": "Timeline", hidden: true }, picker, timeline.chart.node, foot);
  let usualSite;

  async function show(params, signal) {
    const [data, events] = await Promise.all([get("overview", {}, signal), get("events", {}, signal)]);
    usualSite ??= (data.running.rows[0] ?? data.waiting.rows[0])?.site;
    const named = (name) => data.sites.find((site) => site.name === name);
    const site = named(params.site) ?? named(usualSite) ?? data.sites[0];
    const hours = chosen(SPANS, params.hours, USUAL_SPAN);
    usualSite ??= site.name;
    chart.hidden = false;
    const saved = savedTiles(data.saved, { days: data.days }, `, ${data.days} days`, linkTo("savings"));
    fill(tiles, openTiles(data), saved, shadowTile(data.shadow));
    fill(
      picker,
      h(
        "nav.site-picker.scrolls",
        { "aria-label": "Site" },
        data.sites.map((one) => siteTab(one, one === site)),
      ),
    );
    fill(spans, choices("Time ahead", "hours", SPANS, hours));
    const open = events.rows.filter((row) => row.state !== "over");
    fill(side, eventsCard({ ...events, rows: open }, params), lists(data));
    await timeline.show(site.name, hours, Math.min(Math.max(innerHeight - 290, 350), 640), signal);
  }

  return { node: h("div.stack", null, tiles, h("div.with-side", null, chart, side)), show };
}

const startOf = (at) => (epoch(at) <= now() + 5 ? "is due" : `starts ${relative(at)}`);

function openTiles({ running, waiting, next_start, sites }) {
  const sum = (field) => sites.reduce((total, site) => total + site[field], 0);
  const use = `${number(sum("job_gpus") + sum("endpoint_gpus"))} of ${number(sum("gpus"))} GPUs are in use`;
  const next = next_start ? `The next ${startOf(next_start)}` : waiting.total ? "None has room" : "Nothing is planned";
  return [
    tile({
      label: "Running",
      figure: count(running.total, "job"),
      note: use,
      href: linkTo("jobs", { shown: "running" }),
    }),
    tile({
      label: "Waiting",
      figure: count(waiting.total, "job"),
      note: next,
      href: linkTo("jobs", { shown: "waiting" }),
    }),
  ];
}

function siteTab(site, current) {
  return h(
    "a",
    { href: linkWith({ site: site.name }), "aria-current": current, "data-key": `site ${site.name}` },
    h("div.row.spread", null, clipped(site.name, "strong"), siteBadges(site).filter(Boolean).slice(-1)),
    h("div.row.spread.small", null, clipped(siteFigures(site)), h("span.nowrap", null, siteUse(site))),
    meter([site.endpoint_gpus / site.gpus, "endpoint"], [site.job_gpus / site.gpus, "running"]),
  );
}

function lists({ running, waiting }) {
  if (!running.total && !waiting.total) {
    const form = airflowLink("a", ["dags", "slackwater_submit_job"], "submit one by form");
    const advice = "Put a `CheapWindowSensor` or a `ShiftedPodOperator` in a DAG, or ";
    return h("section.card", null, empty("Nothing is running or waiting", advice, form, "."));
  }
  const shown = running.rows.slice(0, Math.max(ROWS / 2, ROWS - waiting.rows.length));
  const ends = (job) => {
    if (job.queued) return "in Kueue's queue";
    return epoch(job.end) < now() ? "overrunning" : `ends ${relative(job.end)}`;
  };
  return [
    list("Running", "running", running.total, shown, ends),
    list("Up next", "waiting", waiting.total, waiting.rows.slice(0, ROWS - shown.length), (job) =>
      job.start ? startOf(job.start) : "no room",
    ),
  ];
}

function list(title, shown, total, jobs, timing) {
  const where = (job) => [count(job.gpus, "GPU"), job.site].filter(Boolean).join(" · ");
  const item = (job) =>
    h(
      "a",
      { href: linkTo("job", { id: job.id }) },
      h(
        "div.row",
        null,
        clipped(jobName(job), "strong"),
        job.at_risk && badge("At risk", "bad"),
        h("span.small.nowrap", null, timing(job)),
      ),
      h("div.row.spread.small.muted", null, clipped(job.submitter ?? job.owner.dag_id), clipped(where(job), "span.where")),
    );
  const all = total
    ? h("a.small", { href: linkTo("jobs", { shown }) }, `All ${number(total)}`)
    : h("span.small.muted", null, "None");
  return card(
    title,
    all,
    h(
      "ul.brief",
      null,
      jobs.map((job) => h("li", null, item(job))),
    ),
  );
}
