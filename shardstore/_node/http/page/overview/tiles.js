// The figures at the top of the overview.

import { html, svg } from "../core/dom.js";
import { bytes, count, counted, duration, moment, percent, rate } from "../core/format.js";
import { node } from "../core/node.js";
import { bar } from "../core/parts.js";

export function progress(status) {
  const { state, share_done: share, seconds_left: left, target_block: target } = status;
  if (!["catching_up", "rebuilding"].includes(state) || share === null) return null;
  const words = [
    `${percent(share)} of the way to block ${count(target)}`,
    left !== null && `about ${duration(left)} left`,
  ];
  const range = { role: "progressbar", "aria-label": "Progress", "aria-valuenow": Math.floor(100 * share) };
  return html(
    "section.panel.progress",
    html(
      "p",
      html("strong", state === "rebuilding" ? "Rebuilding" : "Catching up"),
      html("span.faint", words.filter(Boolean).join(" · ")),
    ),
    html("div", range, bar(share)),
  );
}

export function tiles(status, stats) {
  const { head, memory, lag_blocks: lag, lag_seconds: age } = status;
  const time = head
    ? head.timestamp === null
      ? "no timestamp"
      : `${moment(head.timestamp)} UTC`
    : "no block yet";
  const chain =
    status.target_block === null ? "the chain's head is unknown" : `to block ${count(status.target_block)}`;
  const budget = memory.budget_bytes;
  return html(
    "div.tiles",
    tile("Head", count(head?.number), null, time),
    tile(
      "Lag",
      count(lag),
      lag !== null && (lag === 1 ? "block" : "blocks"),
      age === null ? chain : `${duration(age)} behind`,
      sparkline("lag_blocks"),
    ),
    tile(
      "Blocks",
      rate(status.blocks_per_second),
      "a second",
      stats && `${count(stats.undoable_blocks)} can be undone`,
      sparkline("blocks_per_second"),
    ),
    tile(
      "Writes",
      rate(status.writes_per_second),
      "a second",
      stats && `${counted(stats.keys, "key")} held`,
      sparkline("writes_per_second"),
    ),
    tile(
      "Memory",
      bytes(memory.bytes),
      null,
      budget ? `budget ${bytes(budget)}` : "of keys and values",
      budget && bar(memory.bytes / budget),
    ),
  );
}

function tile(title, figure, unit, note, drawing) {
  return html(
    "section.panel.tile",
    { "aria-label": title },
    html("h2", title),
    html("p.figure", figure, " ", html("small.faint", unit)),
    html("p.faint", note),
    html("div.trend", drawing || null),
  );
}

/** Of the time that the page has been open, up to two minutes. */
function sparkline(field) {
  const values = node.samples.map((status) => status[field]).filter((value) => value !== null);
  if (values.length < 2) return null;
  const top = 1.15 * Math.max(...values) || 1;
  const line = values.map(
    (value, at) => `${(100 * at) / (values.length - 1)},${(23 - (22 * value) / top).toFixed(1)}`,
  );
  return svg(
    "svg.sparkline",
    { viewBox: "0 0 100 24", preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("polygon.area", { points: `0,24 ${line.join(" ")} 100,24` }),
    svg("polyline.line", { points: line.join(" ") }),
  );
}
