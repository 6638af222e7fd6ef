// What the page takes from the Airflow around it: the theme, the time zone and the address bar.

import { h } from "./dom.js";

const ROOT = location.pathname.replace(/\/slackwater\/$/, "");
const host = window.frameElement ? parent : null;

function setting(name) {
  try {
    return localStorage.getItem(name)?.replaceAll('"', "");
  } catch {
    return undefined;
  }
}

export function timeZone() {
  try {
    return new Intl.DateTimeFormat("en", { timeZone: setting("timezone") }).resolvedOptions().timeZone;
  } catch {
    return "UTC";
  }
}

/** Applies Airflow's theme, and calls `changed` whenever that or its time zone changes. */
export function followSettings(changed) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const apply = () => {
    const alone = setting("theme") === "dark" || (setting("theme") !== "light" && system.matches);
    const dark = host ? host.document.documentElement.classList.contains("dark") : alone;
    document.documentElement.dataset.theme = dark ? "dark" : "light";
  };
  const update = () => {
    apply();
    changed();
  };
  apply();
  system.addEventListener("change", update);
  addEventListener("storage", (event) => ["theme", "timezone"].includes(event.key) && update());
  if (host) {
    const observer = new MutationObserver(update);
    observer.observe(host.document.documentElement, { attributeFilter: ["class"] });
    addEventListener("pagehide", () => observer.disconnect());
  }
}

const BASE = `${ROOT}/plugin/slackwater`;
const isInAirflow = () => Boolean(host?.location.pathname.startsWith(BASE));
const isPlainClick = (event) => !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);

/** Opens an address of the page. In Airflow the step goes into Airflow's history, and not into the frame's:
 * a frame's steps outlive it, as presses of Back that do nothing. */
export function navigate(address) {
  if (!isInAirflow()) return location.assign(address);
  if (new URL(address, location.href).href === location.href) return;
  host.history.pushState(host.history.state, "", host.location.href);
  location.replace(address);
}

/** Keeps Airflow's address bar and the frame in step. Airflow itself follows the frame only when a page loads. */
export function shareAddress() {
  if (!isInAirflow()) return;
  addEventListener("hashchange", () => {
    if (isInAirflow()) host.history.replaceState(host.history.state, "", BASE + location.pathname + location.hash);
  });
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href]:not([download])");
    if (!link || event.defaultPrevented || !isPlainClick(event)) return;
    event.preventDefault();
    navigate(link.href);
  });
  const follow = () => host.location.pathname === BASE + location.pathname && location.replace(host.location.hash || "#/");
  host.addEventListener("popstate", follow);
  addEventListener("pagehide", () => host.removeEventListener("popstate", follow));
}

/** A link to one of Airflow's own pages. From the frame, it goes through Airflow's router. */
export function airflowLink(selector, segments, ...children) {
  const href = `${ROOT}/${segments.map(encodeURIComponent).join("/")}`;
  const onclick = (event) => {
    if (!host || !isPlainClick(event)) return;
    event.preventDefault();
    host.history.pushState(null, "", href);
    host.dispatchEvent(new host.PopStateEvent("popstate"));
  };
  return h(selector, { href, onclick }, children);
}
