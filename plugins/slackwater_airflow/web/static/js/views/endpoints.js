// Endpoints, and their migrations with the canary's figures.

import { airflowLink } from "../airflow.js";
import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { count, duration, epoch, localised, now, number, percent, relative, words } from "../format.js";
import { badge, card, clipped, empty, matches, moment, paged, prose, searchBox, table } from "../parts.js";

const PER_PAGE = 10;
const FRESH_SECONDS = 300;
const STATE_TONES = { moving: "info", finishing: "info", rolling_back: "bad", moved: "good", rolled_back: "warn" };
const VERDICT_TONES = { pass: "good", fail: "bad", inconclusive: "warn" };

const isOpen = (migration) => !["moved", "rolled_back"].includes(migration.state);
const ms = (value) => (value === null ? number(null) : `${number(value)} ms`);

export default function endpoints() {
  const search = searchBox("Search endpoints", { from: null, moves_from: null });
  const [mode, body] = [h("p.row.muted"), h("div.stack")];

  async function show(params, signal) {
    const data = await get("endpoints", {}, signal);
    search.show(params);
    search.node.hidden = !data.endpoints.length;
    if (!data.endpoints.length && !data.migrations.length) {
      const advice =
        "List them under `endpoints` in `fleet.yaml`. Slackwater then scales and moves them with the grid.";
      fill(mode);
      return fill(body, h("section.card", null, empty("There are no endpoints", advice)));
    }
    fill(mode, modeOf(data.acts));
    fill(body, endpointsCard(data, params), migrationsCard(data, params));
  }

  return { node: h("div.stack", null, h("div.row.spread", null, mode, search.node), body), show };
}

function modeOf(acts) {
  if (acts) return [badge("Act mode", "accent"), "Slackwater scales and moves these endpoints."];
  const advice =
    "Decisions are recorded, and nothing is changed. Set `endpoints.mode: act` in `policy.yaml` to act on them.";
  return [badge("Observe mode", "info"), h("span", null, prose(advice))];
}

function endpointsCard(data, params) {
  const [rows, pager] = paged(
    data.endpoints.filter((one) => matches(one.name, params)),
    params,
    "from",
    PER_PAGE,
  );
  const moving = new Map(data.migrations.filter(isOpen).map((one) => [one.endpoint, one]));
  const none = !rows.length && empty("No endpoint matches", "Search for a part of its name.");
  return card(
    "Endpoints",
    null,
    rows.map((one) => endpoint(one, moving.get(one.name), data.endpoints.length === 1)),
    none,
    pager,
  );
}

function endpoint(one, migration, open) {
  const here = one.sites.find((site) => site.site === one.serving);
  const summary = h(
    "span.columns",
    null,
    clipped(one.name, "strong"),
    h("span.row", null, clipped(`Serves from ${one.serving}`), migration && badge(`To ${migration.target}`, "info")),
    h("span", null, readiness(here)),
    one.decisions[0]
      ? clipped(localised(one.decisions[0].reason), "span.muted")
      : h("span.muted", null, "No decision yet"),
  );
  const promise = [
    `p95 within ${ms(one.slo.p95_ms)}`,
    one.slo.p99_ms && `p99 within ${ms(one.slo.p99_ms)}`,
    `errors under ${percent(one.slo.error_rate, 2)}`,
  ];
  const { min, max } = one.replicas;
  const replicas = min === max ? count(max, "replica") : `${min} to ${max} replicas`;
  const about = `${one.kind} in ${one.namespace}, at home in ${one.home}, with ${replicas}. SLO: ${promise.filter(Boolean).join(", ")}.`;
  return h(
    "details",
    { open },
    h("summary", { "data-key": `endpoint ${one.name}` }, summary),
    h("div.padded.prose", null, one.traffic && traffic(one.traffic, one.slo), h("p.muted", null, about)),
    table(SITE_COLUMNS, one.sites, (site) => site === here),
    h("ol.history", null, one.decisions.map(decision)),
  );
}

function traffic({ requests, errors, p95_ms, p99_ms }, slo) {
  const figures = `${number(requests)} requests, ${number(errors)} errors, p95 ${ms(p95_ms)}, p99 ${ms(p99_ms)}`;
  return h(p95_ms > slo.p95_ms ? "p.bad" : "p", null, `In the last minute measured: ${figures}.`);
}

function readiness(site) {
  if (!site || site.replicas === null) return badge("Not seen yet");
  if (!site.replicas) return badge("Scaled to zero");
  const text = `${site.ready} of ${site.replicas} ready`;
  if (now() - epoch(site.observed_at) > FRESH_SECONDS) return badge(`Was ${text}`, "muted", relative(site.observed_at));
  return badge(text, site.ready >= site.replicas ? "good" : site.ready ? "warn" : "bad");
}

const SITE_COLUMNS = [
  ["Site", (site) => clipped(site.pool ? `${site.site}/${site.pool}` : site.site), "name"],
  ["Replicas", readiness],
  ["GPUs booked", (site) => number(site.booked * site.gpus), "number"],
  ["Cold start", (site) => duration(site.cold_start_seconds), "number"],
  ["Last seen", (site) => relative(site.observed_at), "number"],
];

function decision(made) {
  const runnerUp = made.runner_up && h("div.muted", null, `Runner-up: ${localised(made.runner_up)}`);
  const action = badge(
    words(made.action),
    made.acted ? "accent" : "muted",
    made.acted ? "Acted on" : "Nothing was changed",
  );
  return h(
    "li",
    null,
    h("span.muted", null, moment(made.made_at)),
    h("span", null, action),
    h("div.prose", null, localised(made.reason), runnerUp),
  );
}

function migrationsCard(data, params) {
  const found = data.migrations.filter((one) => matches(one.endpoint, params));
  const [rows, pager] = paged(found, params, "moves_from", PER_PAGE);
  const slos = new Map(data.endpoints.map((one) => [one.name, one.slo]));
  const advice = "An endpoint with a `router` and more than one site is moved when another grid is better for it.";
  const items = rows.map((one, index) => migration(one, slos.get(one.endpoint), isOpen(one) || index === 0));
  return card("Migrations", null, items, !rows.length && empty("There have been none", advice), pager);
}

function migration(one, slo, open) {
  const took = one.ended_at
    ? `took ${duration(epoch(one.ended_at) - epoch(one.started_at))}`
    : `at ${one.journal.at(-1)?.step ?? "its start"}`;
  const summary = h(
    "span.columns",
    null,
    clipped(one.endpoint, "strong"),
    clipped(`${one.source} → ${one.target}`),
    h("span.row", null, badge(words(one.state), STATE_TONES[one.state]), one.drill && badge("Drill")),
    h("span.muted", null, moment(one.started_at), `, ${took}`),
  );
  const plan = `A ${one.move_class} move, in steps of ${one.steps.map((step) => `${step}%`).join(", ")}. `;
  const run = one.dag_id && one.run_id && airflowLink("a", ["dags", one.dag_id, "runs", one.run_id], "Open its run");
  return h(
    "details",
    { open },
    h("summary", { "data-key": `migration ${one.id}` }, summary),
    h(
      "div.padded.prose",
      null,
      h("p", null, localised(one.reason)),
      one.outcome && h("p.warn", null, localised(one.outcome)),
      h("p.muted", null, plan, run),
    ),
    one.journal.length > 0 && table(journalColumns(slo, isOpen(one) && one.journal.at(-1)), one.journal),
  );
}

function journalColumns(slo, current) {
  const figure =
    (field, format, most) =>
    ({ judgement }) =>
      judgement && h(most && judgement[field] > most ? "strong.bad" : "span", null, format(judgement[field]));
  const result = (line) => {
    if (line.judgement)
      return badge(words(line.judgement.verdict), VERDICT_TONES[line.judgement.verdict], line.judgement.source);
    if (line.ok === null) return line === current ? badge("Running", "info") : badge("Interrupted", "warn");
    return line.ok ? badge("Done", "good") : badge("Failed", "bad");
  };
  return [
    ["Step", (line) => line.step, "nowrap"],
    ["Result", result],
    ["Took", (line) => line.ended_at && duration(epoch(line.ended_at) - epoch(line.started_at)), "number"],
    ["Requests", figure("requests", number), "number"],
    ["p95", figure("p95_ms", ms, slo?.p95_ms), "number"],
    ["p99", figure("p99_ms", ms, slo?.p99_ms), "number"],
    ["Errors", figure("error_rate", (rate) => percent(rate, 2), slo?.error_rate), "number"],
    ["Detail", (line) => localised(line.judgement?.reason ?? line.detail), "prose.muted.wide"],
  ];
}
