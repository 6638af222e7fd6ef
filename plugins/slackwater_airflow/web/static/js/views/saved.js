// The tiles that say what was saved. The overview and the savings both open with them.

import { count, kg, number, percent, money } from "../format.js";
import { estimated, generated, tile } from "../parts.js";
import { linkTo } from "../route.js";

function against(saving, baseline, sum) {
  if (!sum.jobs) return "No job has ended yet";
  if (sum.unqueued === sum.jobs) return "These receipts have an earlier baseline";
  if (saving === null) return "Unknown: signals are missing";
  const share = baseline > 0 ? `${percent(Math.abs(saving) / baseline, 1)} ` : "";
  return saving ? `${share}${saving < 0 ? "more" : "less"} than without shifting` : "The same as without shifting";
}

/** What shadow mode's jobs would have saved. It stands apart, because nothing was. */
export function shadowTile(shadow) {
  if (!shadow) return null;
  const settled = `and ${kg(shadow.would_save_kg)}, on ${count(shadow.settled, "job")}`;
  return tile({
    label: "Would have saved",
    figure: money(shadow.would_save_usd),
    note: shadow.settled ? settled : "Known once signals are published",
    flags: [shadow.generated > 0 && generated()],
  });
}

/** `selection` is the days and filters that `sum` covers, as the address names them. */
export function savedTiles(sum, selection, period = "", href = null) {
  const flags = () => [sum.generated ? generated() : sum.estimated > 0 && estimated()];
  const saving = (label, value, baseline, format) =>
    tile({
      label,
      href,
      figure: format(value),
      note: against(value, baseline, sum),
      tone: value < 0 ? "bad" : "",
      flags: flags(),
    });
  const finished = sum.on_time + sum.late;
  return [
    saving(`Saved${period}`, sum.saving_usd, sum.baseline_usd, money),
    saving("CO₂e avoided", sum.saving_kg, sum.baseline_kg, kg),
    tile({
      label: "On time",
      // Rounded down, so that one late job never shows as 100%.
      figure: percent(finished ? Math.floor((1000 * sum.on_time) / finished) / 1000 : null, 1),
      note: finished
        ? `${count(finished, "job")} finished, ${sum.late ? number(sum.late) : "none"} late`
        : "No job has finished yet",
      href: linkTo("jobs", { shown: sum.late ? "late" : "ended", ...selection }),
    }),
  ];
}
