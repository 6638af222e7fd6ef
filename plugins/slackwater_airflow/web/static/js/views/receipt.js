// A job's receipt: what ran, beside the same work at once at home.

import { h } from "../dom.js";
import { amount, converted, count, duration, epoch, kg, money, number, symbol } from "../format.js";
import { card, clipped, empty, estimated, generated, moment, signed, table } from "../parts.js";

const TOTALS = [
  ["", (row) => row.label],
  ["Cost", (row) => signed(row.cost_usd, money), "number"],
  ["CO₂e", (row) => signed(row.carbon_kg, kg), "number"],
];

const lineColumns = () => [
  ["Where", (line) => clipped(`${line.site}/${line.pool}`), "place"],
  ["From", (line) => [line.estimated && "~ ", moment(line.start)], "nowrap"],
  ["For", (line) => duration(epoch(line.end) - epoch(line.start)), "number"],
  ["kWh", (line) => h("span", { title: line.energy_basis }, amount(line.kwh)), "number"],
  [`${symbol()}/MWh`, (line) => number(converted(line.usd_per_mwh), 2), "number"],
  ["g/kWh", (line) => number(line.g_per_kwh), "number"],
  ["Rent", (line) => money(line.instance_usd), "number"],
  ["Power", (line) => money(line.energy_usd), "number"],
  ["CO₂e", (line) => kg(line.carbon_kg), "number"],
];

export function receiptCard({ job, receipt }) {
  if (!receipt.actual.lines.length)
    return card("Receipt", null, empty("It never ran", "So it cost and saved nothing."));
  const bills = [
    ["At once, at home", receipt.baseline],
    ["What ran", receipt.actual],
  ];
  const saving = {
    label: job.saving_usd < 0 ? "Saving (it cost more)" : "Saving",
    cost_usd: job.saving_usd,
    carbon_kg: job.saving_kg,
  };
  return card(
    "Receipt",
    [job.estimated && estimated(), job.generated && generated()],
    table(TOTALS, [...bills.map(([label, bill]) => ({ label, ...bill })), saving], (row) => row === saving),
    h("p.pager.small.muted", null, receipt.basis),
    bills.toReversed().map(([label, bill]) => lineByLine(label, bill)),
  );
}

function lineByLine(label, bill) {
  const extras = [
    bill.more_lines && `${count(bill.more_lines, "more line")} in the task's log`,
    bill.demand_usd && `${money(bill.demand_usd)} of demand charges for a higher peak`,
    bill.egress_usd && `egress of ${money(bill.egress_usd)}`,
    bill.migration_penalty_usd && `a migration penalty of ${money(bill.migration_penalty_usd)}`,
  ].filter(Boolean);
  const plus = extras.length > 0 && h("p.pager.muted", null, `Plus ${extras.join(", and ")}.`);
  return h("details", null, h("summary", null, `${label}, line by line`), table(lineColumns(), bill.lines), plus);
}
