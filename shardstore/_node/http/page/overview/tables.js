// The overview's lists: stores, shards, reorgs, and what the node talks to.

import { html } from "../core/dom.js";
import { bytes, count, counted, moment, percent, sentence, visible } from "../core/format.js";
import { bar, empty, panel, table, tag } from "../core/parts.js";
import { linkTo } from "../core/route.js";

const REORGS_SHOWN = 6;
const CLOSED = "The database is not open yet";

export function stores(stats, catalog) {
  if (!stats) return panel({ title: "Stores" }, empty(CLOSED));
  const declared = new Map(catalog?.stores.map((store) => [store.name, store]));
  const rows = Object.entries(stats.stores).map(([name, store]) => [
    [
      html("a.code", { href: linkTo("keys", { store: name }) }, visible(name)),
      store.stale && tag("stale", "warn"),
    ],
    [html("span.faint", `${store.policy} · ${store.value_type}`), features(declared.get(name))],
    count(store.keys),
    [
      store.bytes > 0.8 * (store.max_bytes ?? Infinity) && tag("near its limit", "warn"),
      " ",
      bytes(store.bytes),
    ],
    count(store.writes),
  ]);
  const columns = [
    ["Store"],
    ["Kind", "optional"],
    ["Keys", "number"],
    ["Size", "number"],
    ["Writes", "number optional"],
  ];
  const aside = `${counted(stats.keys, "key")} · ${bytes(stats.bytes)}`;
  return panel({ title: "Stores", aside }, table("Stores", columns, rows));
}

function features(store) {
  return store && [store.windows.length > 0 && tag("windows"), store.keep_history && tag("history")];
}

export function shards(stats) {
  if (!stats) return panel({ title: "Shards" }, empty(CLOSED));
  const share = (shard, field) => shard[field] / (stats[field] || 1);
  const most = (field) => Math.max(...stats.shards.map((shard) => share(shard, field)));
  const cell = (shard, field) =>
    html("div.share", bar(share(shard, field) / most(field)), html("span", percent(share(shard, field))));
  const rows = stats.shards.map((shard, at) => [
    String(at),
    cell(shard, "keys"),
    cell(shard, "writes"),
    count(shard.mailbox_depth),
  ]);
  const aside =
    stats.writes > 0 &&
    `the busiest has ${(most("writes") * stats.shards.length).toFixed(1)}× its even share`;
  const columns = [["Shard"], ["Keys", "wide"], ["Writes", "wide"], ["Queued", "number"]];
  return panel({ title: "Shards", aside, name: "shards" }, table("Shards", columns, rows));
}

export function reorgs(status) {
  const latest = [...(status.reorgs ?? [])].sort((one, other) => other.at - one.at).slice(0, REORGS_SHOWN);
  const rows = latest.map(({ at, to, depth }) => [
    moment(at),
    to === null ? "the start" : count(to),
    counted(depth, "block"),
  ]);
  const columns = [["Time (UTC)"], ["Back to", "number"], ["Undone", "number"]];
  return panel(
    { title: "Recent reorgs" },
    rows.length ? table("Recent reorgs", columns, rows) : empty("None since it started"),
  );
}

export function connections({ endpoints, sinks }) {
  const line = (name, isWorking, figures, error) =>
    html(
      "li",
      html("span.code", visible(name)),
      tag(isWorking ? "working" : "failing", isWorking ? "good" : "bad"),
      html("span.faint", figures),
      error && html("p.bad-text", sentence(error)),
    );
  const sources = (endpoints ?? []).map((one) =>
    line(one.name, one.working, `${counted(one.requests, "request")} · ${counted(one.errors, "error")}`),
  );
  const outputs = (sinks ?? []).map((one) =>
    line(one.name, !one.error, `${counted(one.lag_blocks, "block")} behind`, one.error),
  );
  return [
    sources.length > 0 && panel({ title: "Endpoints" }, html("ul.lines", sources)),
    outputs.length > 0 && panel({ title: "Sinks" }, html("ul.lines", outputs)),
  ];
}
