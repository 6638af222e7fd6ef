// How a site stands now, in few words.

import { converted, number, symbol, words } from "../format.js";
import { badge } from "../parts.js";

const STRESS_TONES = { low: "good", medium: "warn", high: "bad" };

export const stressBadge = (stress) => stress && badge(`${words(stress)} stress`, STRESS_TONES[stress]);

export function siteBadges(site) {
  return [stressBadge(site.stress), site.limit_kw !== null && badge(`Limit ${number(site.limit_kw, 1)} kW`, "bad")];
}

export function siteFigures(site) {
  const figures = [
    [converted(site.usd_per_mwh), `${symbol()}/MWh`],
    [site.g_per_kwh, "g/kWh"],
  ].filter(([value]) => value !== null);
  return figures.map(([value, unit]) => `${number(value)} ${unit}`).join(" · ") || "No signal";
}

export const siteUse = (site) => `${number(site.job_gpus + site.endpoint_gpus)} of ${number(site.gpus)} GPUs`;
