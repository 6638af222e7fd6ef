// Shows the view that the address names, and keeps it up to date.
// A view is a function that returns {node, show(params, signal)}. `show` runs for each new address and each refresh.

import { followSettings, shareAddress } from "./airflow.js";
import { fill, h } from "./dom.js";
import { readTimeZone } from "./format.js";
import { notice } from "./parts.js";
import { linkTo, refresh, route } from "./route.js";
import { showStatus } from "./status.js";
import endpoints from "./views/endpoints.js";
import feeds from "./views/feeds.js";
import jobs from "./views/jobs.js";
import overview from "./views/overview.js";
import savings from "./views/savings.js";
import sites from "./views/sites.js";
import why from "./views/why.js";

const REFRESH_MS = 10_000;
const VIEWS = new Map(Object.entries({ "": overview, sites, jobs, savings, endpoints, feeds, job: why, task: why }));
const main = document.querySelector("main");

let current = {};
let loading;
let timer;

function open(name) {
  const first = !current.view;
  current = { name, view: VIEWS.get(name)() };
  main.replaceChildren(current.view.node);
  const tab = linkTo(VIEWS.get(name) === why ? "jobs" : name);
  for (const link of document.querySelectorAll(".top nav a")) link.ariaCurrent = link.hash === tab ? "page" : null;
  scrollTo(0, 0);
  if (!first && document.activeElement === document.body) main.focus({ preventScroll: true });
}

async function load() {
  const { view, params } = route();
  if (!VIEWS.has(view)) return location.replace(linkTo(""));
  clearTimeout(timer);
  loading?.abort();
  const { signal } = (loading = new AbortController());
  readTimeZone();
  if (view !== current.name) open(view);

  main.ariaBusy = "true";
  const results = await Promise.allSettled([showStatus(view, signal)]); // It brings the currency, so it comes first.
  if (!signal.aborted) results.push(...(await Promise.allSettled([current.view.show(params, signal)])));
  if (signal.aborted) return;
  main.ariaBusy = "false";
  showFailure(results.find((result) => result.status === "rejected")?.reason);
  timer = setTimeout(() => document.hidden || load(), REFRESH_MS);
}

function showFailure(error) {
  const retry = h("button", { onclick: refresh }, "Try again");
  fill(
    document.getElementById("failure"),
    error && notice("bad", "This page is not up to date.", error.message, retry),
  );
  main.classList.toggle("outdated", Boolean(error));
  if (error && error.status === undefined) console.error(error);
}

addEventListener("refresh", load);
addEventListener("hashchange", load);
shareAddress();
document.addEventListener("visibilitychange", () => document.hidden || load());
followSettings(load);
load();
