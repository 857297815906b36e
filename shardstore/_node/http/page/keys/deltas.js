// The latest changes under a prefix, as they happen.

import { html } from "../core/dom.js";
import { count, counted, visible } from "../core/format.js";
import { empty, panel, scroller, tag, toggle } from "../core/parts.js";
import { linkWith } from "../core/route.js";
import { keep, redraw } from "../core/screen.js";
import { briefValue, chainText } from "../core/values.js";
import { follow } from "./stream.js";

const LINES_MAX = 40;
const DELTAS_OF_AN_EVENT = 20;
const LONG_HEX = /\b(0x[0-9a-f]{6})[0-9a-f]{20,}([0-9a-f]{4})\b/gi; // so that the segments after an address fit
const GAP = { note: "Some blocks are left out here." };

export function deltas(store, prefix) {
  const feed = keep(["deltas", store.name, prefix], (signal) => feedOf(store, prefix, signal));
  const pause = () => {
    feed.paused = feed.paused ? null : feed.lines;
    redraw();
  };
  const link =
    feed.isConnected === null
      ? tag("connecting")
      : feed.isConnected
        ? tag("live", "good")
        : tag("disconnected", "bad");
  const lines = (feed.paused ?? feed.lines).map((line) =>
    line.note ? note(line) : change(store, prefix, line),
  );
  return panel(
    { title: "Deltas", aside: [link, toggle("Pause", Boolean(feed.paused), pause)], name: "deltas" },
    lines.length
      ? scroller("Deltas", html("ul", lines))
      : empty("No changes yet", "Changes to these keys appear as blocks commit."),
  );
}

function feedOf(store, prefix, signal) {
  const feed = { lines: [], paused: null, isConnected: null };
  const add = (lines) => {
    feed.lines = [...lines, ...feed.lines].slice(0, LINES_MAX);
    if (lines.length) redraw();
  };
  follow({ store: store.name, prefix, new_items: true, limit: DELTAS_OF_AN_EVENT }, signal, {
    onEvent(kind, { block, deltas, omitted }) {
      const reorg = {
        note: `Reorg: back to ${block === null ? "the start" : `block ${count(block)}`}`,
        tone: "warn",
      };
      const rest = omitted > 0 && { note: `and ${counted(omitted, "earlier change")}` };
      add([kind === "undo" && reorg, ...deltas.reverse(), rest].filter(Boolean));
    },
    onGap: () => add(feed.lines[0] === GAP ? [] : [GAP]),
    onLink(isConnected) {
      feed.isConnected = isConnected;
      redraw();
    },
  });
  return feed;
}

const note = ({ note, tone }) => html("li.note", { class: tone }, note);

function change(store, prefix, delta) {
  const shown = (value) => briefValue(value, store.value_type);
  const { key, operation, old_value: old } = delta;
  const list = delta.kept !== undefined && [
    html("span.faint", `${counted(delta.kept, "item")} + `),
    shown(delta.new_items),
  ];
  const name = key.slice(prefix.lastIndexOf(":") + 1).replace(LONG_HEX, "$1…$2");
  return html(
    "li",
    html("span.faint", count(delta.block)),
    html("span.operation", { class: delta.undo ? "undo" : operation }, delta.undo ? "undo" : operation),
    html("a.name", { href: linkWith({ key }), title: visible(key) }, chainText(name)),
    html(
      "span.value",
      operation === "delete"
        ? html("s.faint", old === undefined ? "the list" : shown(old))
        : list || shown(newFields(old, delta.new_value)),
    ),
  );
}

/** Of a record, only the fields that differ, since a line has no room for all. */
function newFields(old, value) {
  if (!old || typeof value !== "object" || Array.isArray(value)) return value;
  const changed = Object.entries(value).filter(
    ([name, field]) => JSON.stringify(field) !== JSON.stringify(old[name]),
  );
  return changed.length ? Object.fromEntries(changed) : value;
}
