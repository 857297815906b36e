// A key's history, block by block.

import { chart } from "../chart/chart.js";
import { get } from "../core/api.js";
import { html } from "../core/dom.js";
import { count, counted, moment } from "../core/format.js";
import { loaded } from "../core/loading.js";
import { choice, empty, panel, whenLoaded } from "../core/parts.js";
import { keep, redraw } from "../core/screen.js";

const VERSIONS_MAX = 500;
const SAMPLES = 120;
const SPANS = [100, 1000, 10_000, 100_000].map((span) => [String(span), `Last ${count(span)} blocks`]);

export function history(store, key) {
  const view = keep(["history in view"], () => ({ span: "Infinity" }));
  const drawing = keep(["history's chart", store.name, key], () => ({}));
  const asked = { store: store.name, key };
  const state = loaded(["history", asked, view.span], (signal) => load(asked, Number(view.span), signal));
  const aside = choice("Blocks shown", [...SPANS, ["Infinity", "All blocks"]], view.span, (span) => {
    view.span = span;
    redraw();
  });
  const draw = ({ versions, start, head, note }) => {
    if (!versions.length)
      return empty("No changes of this key", "No block has written it since the store began its history.");
    const points = versions.map(({ block, timestamp, value }) => ({
      x: Math.max(Number(block), start),
      value,
      label: `block ${count(block)}${timestamp === null ? "" : ` · ${moment(timestamp)} UTC`}`,
    }));
    const range = { from: start, to: Math.max(head, start + 1) };
    const drawn = chart(drawing, {
      label: "Value by block",
      type: store.value_type,
      shape: "steps",
      ...range,
      points,
      tickOf: count,
    });
    return [drawn, html("p.caption", note)];
  };
  return panel({ title: "History", aside, name: "history" }, whenLoaded(state, draw));
}

/** Every version where there are few, and otherwise samples, so a busy key costs no more than a quiet one. */
async function load(asked, span, signal) {
  const oldest = await get("versions", { ...asked, limit: 1 }, signal);
  if (!oldest.versions.length) return { versions: [] };
  const [first, head] = [Number(oldest.versions[0].block), Number(oldest.block)];
  const start = Math.max(first, head - span + 1);
  const { versions, next } = await get("versions", { ...asked, start, limit: VERSIONS_MAX }, signal);
  if (next) {
    const { samples } = await get("samples", { ...asked, start, limit: SAMPLES }, signal);
    const note = `It changed too often to draw each change. This is its value at ${counted(samples.length, "block")}.`;
    return { versions: samples, start, head, note };
  }
  const isCarried = Number(versions[0]?.block) !== start;
  const carried = isCarried
    ? (await get("samples", { ...asked, start, stop: start + 1 }, signal)).samples
    : [];
  return {
    versions: [...carried, ...versions],
    start,
    head,
    note: `${counted(versions.length, "change")} in these blocks.`,
  };
}
