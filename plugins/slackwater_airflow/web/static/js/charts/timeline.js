// A site's signals and stress above its GPUs, on one axis of time.

import { navigate } from "../airflow.js";
import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { local, time } from "../format.js";
import { legend } from "../parts.js";
import { linkTo } from "../route.js";
import { KINDS, gpuPanel, signalPanel, stressPanel } from "./panels.js";
import { Chart, axis, colour } from "./plot.js";

export const SPANS = [
  ["2", "2 h"],
  ["12", "12 h"],
  ["48", "2 days"],
  ["168", "7 days"],
];
export const USUAL_SPAN = "48";
const MARGIN = { l: 48, r: 16, t: 0, b: 24 };
const TITLE = { gap: 10, line: 14, letter: 6.3 };
const TICK_MINUTES = [15, 30, 60, 120, 180, 360, 720, 1440];

export class Timeline {
  constructor() {
    this.chart = new Chart((id) => navigate(linkTo("job", { id })));
    this.key = h("div.row");
  }

  async show(site, hours, height, signal) {
    this.chart.node.style.height = `${height}px`;
    const data = await get("timeline", { site, hours }, signal);
    const pixels = this.chart.node.clientWidth - MARGIN.l - MARGIN.r;
    const size = { width: pixels, height: 0.3 * height };
    const panels = [...data.series.map(signalPanel), stressPanel(data.events), gpuPanel(data, size)];
    const tall = height + 60 * Math.max(data.series.length - 2, 0);
    fill(this.key, keyOf(data));
    const description = `Signals and GPUs of ${site} from ${time(data.start)} to ${time(data.end)}. The Jobs tab lists its jobs.`;
    await this.chart.draw(description, tall, ...arrange(panels, data, tall, pixels));
    return data;
  }
}

function keyOf(data) {
  const drawn = (kind) => data.load?.gpus[kind].some(Boolean) || data.blocks.some((block) => block.kind === kind);
  return [
    legend([
      ...Object.entries(KINDS).map(([kind, label]) => drawn(kind) && [label, kind]),
      data.expected.length > 0 && ["Expected load", "expected", "band"],
      data.blocks.some((block) => block.margin) && ["Risk margin", "medium", "line"],
      ["Capacity", "muted", "line"],
      data.power_limits.length && ["Power limit", "high", "line"],
      data.series.some((series) => series.band.length) && ["80% band", "price", "band"],
    ]),
    data.ended_from && h("span.small.muted", null, `Jobs that ended before ${time(data.ended_from)} are left out.`),
  ];
}

function arrange(panels, data, height, pixels) {
  const whole = height - MARGIN.t - MARGIN.b;
  const titles = panels.map((panel) => wrap(panel.title, pixels / TITLE.letter));
  const forTitles = TITLE.gap * titles.length + TITLE.line * titles.flat().length;
  const perWeight = (whole - forTitles) / panels.reduce((sum, panel) => sum + panel.weight, 0);
  const paper = { xref: "paper", yref: "paper", showarrow: false };
  const layout = { margin: MARGIN, barmode: "overlay", annotations: [], shapes: [] };
  const traces = [];
  let top = 1;
  panels.forEach((panel, index) => {
    const id = index ? index + 1 : "";
    top -= (TITLE.gap + TITLE.line * titles[index].length) / whole;
    const [y0, y1] = [Math.max(top - (panel.weight * perWeight) / whole, 0), top];
    top = y0;
    layout[`yaxis${id}`] = axis({ domain: [y0, y1], visible: Boolean(panel.axis), ...panel.axis });
    traces.push(...(panel.traces ?? [{}]).map((trace) => ({ ...trace, yaxis: `y${id}` })));
    const title = { text: titles[index].join("<br>"), font: { color: colour("text") }, align: "left" };
    layout.annotations.push({ ...paper, ...title, xanchor: "left", yanchor: "bottom", x: 0, y: y1 });
    const note = { text: panel.note, bgcolor: colour("card"), borderpad: 4, yanchor: "middle" };
    if (panel.note) layout.annotations.push({ ...paper, ...note, x: 0.6, y: (y0 + y1) / 2 });
    const area = { xref: "paper", yref: "paper", x0: 0, x1: 1, y0, y1, line: { width: 0 }, layer: "below" };
    if (panel.shaded) layout.shapes.push({ ...area, type: "rect", fillcolor: colour("grid") });
    const now = { xref: "x", yref: "paper", x0: data.now, x1: data.now, y0, y1 };
    layout.shapes.push({ ...now, type: "line", line: { color: colour("text"), width: 1 }, opacity: 0.7 });
  });
  const label = { text: "now", font: { color: colour("text") }, xanchor: "center", yanchor: "top", x: data.now, y: 0 };
  const marks = ticks(data, pixels);
  layout.annotations.push({ ...paper, ...label, xref: "x", yshift: 1 });
  layout.xaxis = axis({ type: "linear", range: [data.start, data.end], anchor: `y${panels.length}`, ...marks });
  return [traces, layout];
}

/** Lines of at most `letters`, broken at spaces, since Plotly wraps no text. */
function wrap(text, letters) {
  const lines = [];
  for (const word of text.split(" ")) {
    if (lines.length && lines.at(-1).length + word.length < letters) lines.push(`${lines.pop()} ${word}`);
    else lines.push(word);
  }
  return lines;
}

/** At round times of Airflow's time zone, which Plotly's own date axes do not know. */
function ticks({ start, now, end }, pixels) {
  const perPixel = (end - start) / pixels;
  const step = TICK_MINUTES.find((minutes) => (60 * minutes) / perPixel >= 64) ?? TICK_MINUTES.at(-1);
  const marks = { tickvals: [], ticktext: [] };
  for (let at = Math.ceil(start / 900) * 900; at <= end; at += 900) {
    const { weekday, day, hour, minute } = local(at);
    const minutes = 60 * Number(hour) + Number(minute);
    if (minutes % step) continue;
    const crowded = Math.abs(at - now) / perPixel < 36 || Math.min(at - start, end - at) / perPixel < 16;
    marks.tickvals.push(at);
    marks.ticktext.push(crowded ? " " : minutes ? `${hour}:${minute}` : `${weekday} ${day}`);
  }
  return marks;
}
