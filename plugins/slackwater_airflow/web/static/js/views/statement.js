// Each site's bill for one month, beside its bill without shifting.

import { dataUrl } from "../api.js";
import { h } from "../dom.js";
import { money, number, words } from "../format.js";
import { card, choices, clipped, signed, table } from "../parts.js";

const MONTHS_SHOWN = 6;
const COLUMNS = [
  ["Site", (row) => row.line === "total" && clipped(row.site), "place"],
  ["Line", (row) => words(row.line)],
  ["Without shifting", (row) => money(row.baseline), "number"],
  ["Actual", (row) => money(row.actual), "number"],
  ["Of which in receipts", (row) => money(row.actual_in_receipts), "number"],
  ["Saved", (row) => signed(row.saving, money), "number"],
  ["Peak, kW", (row) => row.line === "total" && peaks(row), "number"],
];

const peaks = (row) => `${number(row.baseline_peak_kw, 1)} → ${number(row.actual_peak_kw, 1)}`;

export function statementCard(statements) {
  if (!statements?.month) return null;
  const { month, months, rows, findings } = statements;
  const offered = months.slice(0, MONTHS_SHOWN).map((one) => [one, one]);
  const download = h("a.small", { href: dataUrl("statements.csv"), download: "download" }, "CSV of all months");
  const sites = [...new Set(rows.map((row) => row.site))].map((site) => rows.filter((row) => row.site === site));
  const lines = sites.flatMap((own) => [own.at(-1), ...own.slice(0, -1).filter((row) => row.baseline !== 0 || row.actual !== 0)]);
  return card(
    "Monthly statement",
    [choices("Month", "month", offered, month), download],
    table(COLUMNS, lines, (row) => row.line === "total"),
    h("p.pager.small.muted.prose", null, findings.join(" ")),
  );
}
