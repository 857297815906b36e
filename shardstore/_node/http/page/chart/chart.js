// A chart in SVG, with a readout that the pointer and the arrow keys move.

import { html, svg } from "../core/dom.js";
import { visible } from "../core/format.js";
import { choice, table } from "../core/parts.js";
import { redraw } from "../core/screen.js";
import { briefValue, fullValue } from "../core/values.js";
import { canBeScaled, valueTicks, wholeTicks } from "./axes.js";
import { MARKS } from "./marks.js";
import { floatsFor, numbersOf, seriesOf } from "./series.js";

const HEIGHT = 190;
const [TOP, RIGHT, BOTTOM] = [8, 8, 22];
const CHARACTER_WIDTH = 6.8;
const LISTED_MAX = 12;

/**
 * `state` is the chart's own, and lasts between drawings. A point is `{x, value, label}`, with a whole `x`
 * between `from` and `to`. The readout rests on the `marked` one, or else on the last.
 */
export function chart(state, { label, type, shape, from, to, points, tickOf, marked }) {
  const choices = seriesOf(
    points.map((point) => point.value),
    type,
  ).filter((one) => !one.parts || shape !== "steps");
  const series = choices.find((one) => one.name === state.series) ?? choices[0];
  const exact = series ? points.map((point) => numbersOf(series, point.value)) : [];
  const numbers = exact.flatMap((own) => own ?? []);
  const { origin, toFloat } = floatsFor(numbers, shape === "bars");
  const floats = [...numbers.map(toFloat), ...(shape === "bars" ? [0] : [])];
  if (!numbers.length || !canBeScaled(floats)) return listed(label, points, type);

  // Its panel is drawn before its data has come, so there is something to measure.
  const width = Math.max(240, (document.querySelector(".detail")?.clientWidth ?? 0) - 30);
  const ticks = valueTicks(Math.min(...floats), Math.max(...floats), 4);
  const left = 10 + CHARACTER_WIDTH * Math.max(...ticks.map((tick) => tick.label.length));
  const frame = { right: width - RIGHT, bottom: HEIGHT - BOTTOM, unit: (width - RIGHT - left) / (to - from) };
  const [low, high] = [ticks[0].value, ticks.at(-1).value];
  const xOf = (x) => round(left + (x - from) * frame.unit);
  const yOf = (y) => round(frame.bottom - ((y - low) / (high - low)) * (frame.bottom - TOP));

  const indexOf = (x) => points.findIndex((point) => point.x === x);
  const read = [indexOf(state.x), indexOf(marked), points.length - 1].find((at) => at >= 0);
  const placed = points.map((point, at) => ({
    x: xOf(point.x),
    ys: exact[at]?.map((one) => yOf(toFloat(one))),
    isRead: at === read,
  }));
  const labelWidth = CHARACTER_WIDTH * tickOf(Math.floor(to)).length;
  const marks = wholeTicks(from, to, Math.max(2, Math.floor((width - left) / (labelWidth + 16))));
  const drawing = svg(
    "svg.chart",
    {
      viewBox: `0 0 ${width} ${HEIGHT}`,
      role: "img",
      tabindex: 0,
      "aria-label": `${label}. The arrow keys move the readout.`,
      ...cursor(state, points, placed, read, width),
    },
    svg(
      "g",
      ticks.map(({ value, label }) => [
        svg("line.grid", { x1: left, x2: frame.right, y1: yOf(value), y2: yOf(value) }),
        svg("text", { x: left - 7, y: yOf(value) + 4, "text-anchor": "end" }, label),
      ]),
    ),
    svg(
      "g",
      marks
        .filter((x) => xOf(x) > labelWidth / 2 && xOf(x) < width - labelWidth / 2)
        .map((x) => svg("text", { x: xOf(x), y: HEIGHT - 5, "text-anchor": "middle" }, tickOf(x))),
    ),
    svg("line.cursor", { x1: placed[read].x, x2: placed[read].x, y1: TOP, y2: frame.bottom }),
    svg("g", MARKS[series.parts ? "candles" : shape](placed, { ...frame, zero: yOf(0) })),
    shape !== "bars" &&
      placed[read].ys?.length === 1 &&
      svg("circle.dot", { cx: placed[read].x, cy: placed[read].ys[0], r: 3.5 }),
  );
  const note = origin && html("p.faint", "The axis shows the distance from ", fullValue(origin, "bigint"));
  return html("div.plot", readout(state, choices, series, points[read], exact[read]), drawing, note);
}

const round = (pixels) => Math.round(10 * pixels) / 10;

function readout(state, choices, series, point, numbers) {
  const choose = (name) => {
    state.series = name;
    redraw();
  };
  const names = choices.map(({ name }) => [name, visible(name, 40)]);
  const figures = (numbers ?? [null]).map((number, at) =>
    html(
      "span",
      html("span.faint", `${series.parts?.[at] ?? (choices.length > 1 ? "" : visible(series.name))} `),
      fullValue(number, "bigdecimal"),
    ),
  );
  return html(
    "div.readout",
    html(
      "div",
      { "aria-live": state.x === undefined ? "off" : "polite" },
      html("p.faint", point.label),
      html("p.figures", figures),
    ),
    choices.length > 1 && choice("Field", names, series.name, choose),
  );
}

function cursor(state, points, placed, read, width) {
  const moveTo = (at) => {
    state.x = points[at]?.x;
    redraw();
  };
  const point = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    const distances = placed.map(({ x }) => Math.abs(x - ((event.clientX - box.left) * width) / box.width));
    moveTo(distances.indexOf(Math.min(...distances)));
  };
  return {
    onpointermove: point,
    onpointerdown: point,
    onpointerleave: (event) => event.pointerType === "mouse" && moveTo(-1),
    onblur: () => moveTo(-1),
    onkeydown(event) {
      const now = state.x === undefined ? read : points.findIndex((one) => one.x === state.x);
      const to = { ArrowLeft: now - 1, ArrowRight: now + 1, Home: 0, End: points.length - 1 }[event.key];
      if (to === undefined) return;
      event.preventDefault();
      moveTo(Math.min(points.length - 1, Math.max(0, to)));
    },
  };
}

/** For values that have no number to draw: the latest of them. */
function listed(label, points, type) {
  const rows = points
    .slice(-LISTED_MAX)
    .reverse()
    .map((point) => [point.label, briefValue(point.value, type)]);
  return table(
    label,
    [[points.length > LISTED_MAX ? `Last ${LISTED_MAX}` : "When"], ["Value", "wide"]],
    rows,
  );
}
