// The panels of a site's timeline. Each is {title, weight, traces, axis, note}, with times in epoch seconds.

import { count, duration, during, epoch, number, signalKind, words } from "../format.js";
import { colour, plain } from "./plot.js";

export const KINDS = { endpoint: "Endpoints", ended: "Ended", running: "Running", planned: "Planned" };
const STRESS = { low: "planned", medium: "medium", high: "high" };
const SPIKE = 3;
const LONGEST_LABEL = 70;

const short = (text) => plain(text.length > LONGEST_LABEL ? `${text.slice(0, LONGEST_LABEL)}…` : text);

/** Steps of [start, end, value] as one line, broken wherever a value is missing. */
function stepLine(steps, line) {
  const points = steps.flatMap(([start, end, value], index) => [
    ...(index && steps[index - 1][1] !== start ? [[null, null]] : []),
    [start, value],
    [end, value],
  ]);
  return { mode: "lines", hoverinfo: "skip", line, x: points.map(([x]) => x), y: points.map(([, y]) => y) };
}

/** The area between two edges, for steps of [start, end, low, high] that follow one another. */
function stepArea(steps, fillcolor) {
  const edge = (which) =>
    steps.flatMap((step) => [
      [step[0], step[which]],
      [step[1], step[which]],
    ]);
  const points = [...edge(3), ...edge(2).reverse()];
  const outline = { x: points.map(([x]) => x), y: points.map(([, y]) => y) };
  return { mode: "none", fill: "toself", fillcolor, hoverinfo: "skip", ...outline };
}

/** Rectangles of {start, end, low, height, fill, hover}, with an optional outline, label and job. */
function boxes(list, more = {}) {
  return {
    type: "bar",
    x: list.map((box) => (box.start + box.end) / 2),
    width: list.map((box) => box.end - box.start),
    base: list.map((box) => box.low),
    y: list.map((box) => box.height),
    marker: {
      color: list.map((box) => box.fill ?? "transparent"),
      line: { width: list.map((box) => (box.outline ? 1 : 0)), color: list.map((box) => box.outline ?? "transparent") },
    },
    customdata: list.map((box) => box.job ?? null),
    hovertext: list.map((box) => box.hover),
    hoverinfo: "text",
    ...more,
  };
}

/** Room for every value, unless a spike would flatten the rest. */
function rangeOf(values) {
  const sorted = values.toSorted((a, b) => a - b);
  const [least, usual, most] = [sorted[0], sorted[Math.floor(0.9 * (sorted.length - 1))], sorted.at(-1)];
  const cut = usual > 0 && most > SPIKE * usual;
  const top = cut ? 1.6 * usual : most;
  const margin = 0.1 * (top - least || Math.abs(top) || 1);
  return { range: [least - margin, top + margin], peak: cut ? most : null };
}

/** A round step that gives two to four ticks. */
function tickStep([low, high]) {
  const power = 10 ** Math.floor(Math.log10((high - low) / 4));
  return [1, 2, 2.5, 5, 10].map((factor) => factor * power).find((step) => (high - low) / step <= 4);
}

export function signalPanel(stored) {
  const { name, unit, decimals, shown, colour: hue } = signalKind(stored.signal);
  const steps = (part) => stored[part].map(([start, end, ...values]) => [start, end, ...values.map(shown)]);
  const series = { ...stored, known: steps("known"), forecast: steps("forecast"), band: steps("band") };
  const title = `${name}, ${unit}${hue === "spot" ? ` (${short(series.zone)})` : ""}`;
  const values = [...series.known, ...series.forecast, ...series.band].flatMap((step) => step.slice(2));
  if (!values.length) return { title, weight: 1.2, note: "No values. The Feeds tab says why." };

  const { range, peak } = rangeOf(values);
  const figure = (value) => number(value, decimals);
  const column = ([start, end, value], more = "") => {
    const hover = `${figure(value)} ${unit}${more}<br>${during(start, end)}`;
    return { start, end, low: range[0], height: range[1] - range[0], hover };
  };
  const forecastColumn = (step) => {
    const band = series.band.find(([start, end]) => start <= step[0] && step[0] < end);
    return column(step, `, forecast${band ? `<br>80% likely between ${figure(band[2])} and ${figure(band[3])}` : ""}`);
  };
  const ink = colour(series.trusted ? hue : "muted");
  const remarks = [
    series.generated && "generated, not real",
    !series.trusted && "stale, and not used",
    peak && `peaks at ${figure(peak)}, above the chart`,
  ];
  return {
    title: [title, ...remarks].filter(Boolean).join(" · "),
    weight: 3,
    axis: { range, dtick: tickStep(range), ticklabelstandoff: 4 },
    traces: [
      stepArea(series.band, `${ink}2e`),
      stepLine(series.known, { color: ink, width: 1.6 }),
      stepLine(series.forecast, { color: ink, width: 1.3, dash: "2px,2px" }),
      boxes([...series.known.map((step) => column(step)), ...series.forecast.map(forecastColumn)]),
    ],
  };
}

export function stressPanel(events) {
  const levels = Object.keys(STRESS);
  const stressed = events
    .filter((event) => event.stress)
    .sort((a, b) => levels.indexOf(a.stress) - levels.indexOf(b.stress));
  const box = ({ stress, reason, ...event }) => {
    const [start, end] = [event.start, event.end].map(epoch);
    const hover = [`${words(stress)} stress`, short(reason), during(start, end)].filter(Boolean).join("<br>");
    return { start, end, low: 0, height: 1, fill: colour(STRESS[stress]), hover };
  };
  const worst = stressed.at(-1)?.stress;
  const first = stressed.find((event) => event.stress === worst);
  const title = `Grid stress · ${worst ? `${worst} from ${during(epoch(first.start), epoch(first.end))}` : "none reported"}`;
  const track = { visible: false, range: [0, 1] };
  return { title, weight: 0.35, axis: track, traces: [boxes(stressed.map(box))], shaded: true };
}

/** `size` is about how many pixels it gets, which decides the blocks that have room for a label. */
export function gpuPanel(data, size) {
  const limits = data.power_limits;
  const most = Math.max(1, ...data.capacity.map(([, , gpus]) => gpus));
  const load = data.load ? loadTraces(data.load) : blockTraces(data, most, size);
  const top = Math.max(most, load.top);
  const expected = data.expected.map(([start, end, held, gpus]) => {
    const hover = `About ${number(gpus, 1)} GPUs are left for jobs that are expected<br>${during(start, end)}`;
    return { start, end, low: held, height: Math.max(Math.min(gpus, top - held), 0), hover };
  });
  const withExpected = expected.map(({ start, end, low, height }) => [start, end, low, low + height]);
  const forbidden = limits.map(({ start, end, kw, gpus }) => {
    const hover = `Power limit of ${number(kw, 1)} kW, about ${count(Math.floor(gpus), "GPU")}<br>${during(start, end)}`;
    const low = Math.min(gpus, top);
    return { start, end, low, height: 1.06 * top - low, fill: `${colour("high")}26`, hover };
  });
  return {
    title: data.load ? "GPUs held, on average · too many jobs to draw each" : "GPUs held",
    weight: 5.5,
    axis: {
      range: [0, 1.06 * top],
      tickvals: [...new Set([0, Math.round(most / 2), most])],
      tickformat: ",d",
      ticklabelstandoff: 4,
    },
    note: !load.top && !expected.length && "No job holds GPUs here in this window.",
    traces: [
      boxes(forbidden),
      stepArea(withExpected, `${colour("expected")}40`),
      boxes(expected.filter(({ height }) => height > 0)),
      ...load.traces,
      stepLine(data.capacity, { color: colour("muted"), width: 1.3 }),
      stepLine(
        limits.map(({ start, end, gpus }) => [start, end, Math.min(gpus, top)]),
        { color: colour("high"), width: 2 },
      ),
    ],
  };
}

function blockTraces(data, capacity, size) {
  const perPixel = (data.end - data.start) / size.width;
  const top = Math.max(0, ...data.blocks.flatMap((block) => block.strips.map(([low, height]) => low + height)));
  const pixelsPerGpu = size.height / Math.max(top, capacity);
  const strips = data.blocks.flatMap((block) => {
    // A short block is widened so that it can be seen, but one that has ended must not reach past now.
    const latest = block.kind === "ended" ? data.now - 4 * perPixel : data.end;
    const start = Math.min(Math.max(block.start, data.start), latest);
    const end = Math.max(Math.min(block.end, data.end), start + 4 * perPixel);
    const name = block.name === null ? "A job of a DAG that you may not read" : short(block.name);
    const state = `${block.kind === "endpoint" ? "Endpoint" : KINDS[block.kind]}${block.at_risk ? ", at risk" : ""}`;
    const when =
      block.kind === "endpoint" && block.end >= data.end ? "Until further notice" : during(block.start, block.end);
    const margin = block.margin ? `<br>Risk margin: ${duration(block.margin)}, for an overrun or a retry` : "";
    const hover = `${name}<br>${state}: ${count(block.gpus, "GPU")} in ${short(block.pool)}<br>${when}${margin}`;
    const look = { fill: colour(block.kind), outline: colour(block.at_risk ? "bad" : "card") };
    const ink = colour(block.kind === "running" ? "on-accent" : "text");
    return block.strips.map(([low, height]) => {
      const letters = height * pixelsPerGpu >= 12 ? Math.floor((end - start) / perPixel / 6.5) - 1 : 0;
      return { start, end, low, height, hover, job: block.job_id, ink, label: labelOf(block.label, letters), ...look };
    });
  });
  const labels = {
    text: strips.map((strip) => strip.label),
    textfont: { size: 10, color: strips.map((strip) => strip.ink) },
    textposition: "inside",
    insidetextanchor: "middle",
    textangle: 0,
    constraintext: "none",
  };
  const margins = data.blocks
    .filter((block) => block.margin)
    .map(({ end, margin, strips: [[low]] }) => {
      const height = Math.min(3 / pixelsPerGpu, 1);
      return { start: end, end: end + margin, low, height, fill: colour("medium") };
    });
  return { traces: [boxes(strips, labels), boxes(margins, { hoverinfo: "skip" })], top };
}

function labelOf(text, letters) {
  if (!text || letters < Math.min(5, text.length)) return "";
  return plain(text.length > letters ? `${text.slice(0, letters - 1)}…` : text);
}

function loadTraces({ edges, gpus }) {
  const kinds = Object.keys(KINDS);
  const upTo = (kind, step) => kinds.slice(0, kind).reduce((sum, name) => sum + gpus[name][step], 0);
  const spans = edges.slice(1).map((end, step) => [edges[step], end]);
  const areas = kinds.map((name, kind) =>
    stepArea(
      spans.map((span, step) => [...span, upTo(kind, step), upTo(kind + 1, step)]),
      colour(name),
    ),
  );
  const columns = spans.map(([start, end], step) => {
    const lines = kinds
      .filter((name) => gpus[name][step])
      .map((name) => `${KINDS[name]}: ${number(gpus[name][step], 1)} GPUs`);
    return { start, end, low: 0, height: upTo(kinds.length, step), hover: [...lines, during(start, end)].join("<br>") };
  });
  return { traces: [...areas, boxes(columns)], top: Math.max(...columns.map((column) => column.height)) };
}
