import { html } from "../core/dom.js";
import { sentence, visible } from "../core/format.js";
import { node } from "../core/node.js";
import { graph } from "./graph.js";
import { connections, reorgs, shards, stores } from "./tables.js";
import { progress, tiles } from "./tiles.js";

export function overview() {
  const { status, stats, catalog } = node;
  const hasFewStores = (catalog?.stores.length ?? 0) < 8; // so that the two columns end near each other
  return [
    trouble(status),
    staleStores(status.stale_stores ?? []),
    progress(status),
    tiles(status, stats),
    graph(status.modules ?? [], status.stale_stores ?? []),
    html(
      "div.columns",
      html("div.stack", stores(stats, catalog), hasFewStores && connections(status)),
      html("div.stack", shards(stats), reorgs(status), !hasFewStores && connections(status)),
    ),
  ];
}

function trouble({ ready, state, reasons, share_done: share }) {
  if (ready || !reasons.length) return null;
  if (state === "catching_up" && share !== null) return null; // which the progress bar tells
  const lines = reasons.map((reason) => html("div", sentence(reason)));
  return html(
    "div.banner",
    { class: state === "failing" ? "bad" : "warn" },
    html("strong", "Not ready"),
    lines,
  );
}

function staleStores(names) {
  if (!names.length) return null;
  const why = "Their code has changed since they were filled. Run with --rebuild to fill them again.";
  return html(
    "div.banner.warn",
    html("strong", `Stale stores: ${visible(names.join(", "), 2000)}`),
    html("div", why),
  );
}
