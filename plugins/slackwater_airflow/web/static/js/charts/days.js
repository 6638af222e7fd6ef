// One bar for each UTC day.

import { count } from "../format.js";
import { axis, colour } from "./plot.js";

const HALF_DAY_MS = 43_200_000;

export function drawDays(chart, data, { field, name, hue, format, shown, ticks }) {
  const days = data.by_day.filter((day) => day[field] !== null);
  const notes = (day) => [day.estimated && `${day.estimated} estimated`, day.generated && `${day.generated} generated`];
  const hover = (day) =>
    `${format(day[field])} on ${day.key}<br>${[count(day.jobs, "job"), ...notes(day)].filter(Boolean).join(", ")}`;
  const bars = {
    type: "bar",
    x: days.map((day) => day.key),
    y: days.map((day) => shown(day[field])),
    width: 1.5 * HALF_DAY_MS,
    marker: {
      color: days.map((day) => colour(day[field] < 0 ? "high" : hue)),
      opacity: days.map((day) => (day.estimated ? 0.5 : 1)),
    },
    hovertext: days.map(hover),
    hoverinfo: "text",
  };
  const range = [Date.parse(data.first_day) - HALF_DAY_MS, Date.parse(data.last_day) + HALF_DAY_MS];
  const dates = { type: "date", range: range.map((at) => new Date(at).toISOString()), tickformat: "%-d %b", nticks: 8 };
  return chart.draw(`${name} on each day. The CSV by day has the figures.`, 190, [bars], {
    margin: { l: 62, r: 16, t: 4, b: 30 },
    hovermode: "x",
    xaxis: axis({ ...dates, showgrid: false }),
    yaxis: axis({ nticks: 5, ticklabelstandoff: 4, rangemode: "tozero", tickformat: ",~g", ...ticks() }),
  });
}
