// One level of a store's keys: the segments that follow a prefix.

import { html } from "../core/dom.js";
import { count, periodStart, visible } from "../core/format.js";
import { node } from "../core/node.js";
import { filterBox, loadedPage, orderToggle, pager } from "../core/pages.js";
import { choice, empty, toggle, whenLoaded } from "../core/parts.js";
import { linkTo, linkWith } from "../core/route.js";
import { briefValue, chainText } from "../core/values.js";
import { windowOf } from "./periods.js";

export function level(store, { prefix = "", filter = "", key, reverse, closed, page }) {
  const isOfPeriods = store.windows.some((window) => prefix === `${window.segment}:`);
  const asked = {
    store: store.name,
    prefix: prefix + filter,
    reverse: reverse === undefined ? isOfPeriods : reverse === "true", // the newest period first
    closed: store.keep_closed && closed !== "false",
  };
  const state = loadedPage("segments", asked);
  const names = node.catalog.stores.map(({ name }) => [name, visible(name)]);
  const into = (branch) => linkTo("keys", { store: store.name, prefix: branch || null, closed });
  const toggleClosed = () => location.assign(linkWith({ closed: !asked.closed, page: null }));
  const total = `${count(node.stats.stores[store.name]?.keys)} keys in the store`;
  return html(
    "section.panel.level",
    { "aria-label": "Keys" },
    html(
      "div.toolbar",
      choice("Store", names, store.name, (name) => location.assign(linkTo("keys", { store: name }))),
      filterBox("Starts with…"),
      orderToggle(asked.reverse),
      store.keep_closed && toggle("Closed windows", asked.closed, toggleClosed),
    ),
    breadcrumbs(store, prefix, into),
    whenLoaded(state, ({ entries }) => {
      if (!entries.length) return nothing(prefix, filter);
      const before = new Map(state.before?.entries.map((entry) => [entry.key, entry.value]));
      const rows = entries.map((entry) =>
        entry.key === undefined
          ? branch(store, prefix, entry, into)
          : leaf(store, prefix, entry, key, before),
      );
      return html("ul.entries", { "data-identity": JSON.stringify([asked, page]) }, rows);
    }),
    pager(asked, state.data, () => `${store.policy} · ${store.value_type} · ${total}`),
  );
}

function breadcrumbs(store, prefix, into) {
  const segments = prefix.split(":").slice(0, -1);
  const crumbs = segments.map((segment, at) => [
    html("a", { href: into(`${segments.slice(0, at + 1).join(":")}:`) }, chainText(segment, 48)),
    html("span.faint", ":"),
  ]);
  const root = [html("a.code", { href: into("") }, visible(store.name)), html("span.faint", "/")];
  return html("nav.crumbs", { "aria-label": "Prefix", tabindex: -1, "data-refocus": true }, root, crumbs);
}

function nothing(prefix, filter) {
  if (prefix || filter)
    return empty("No key starts with that", "It may have been deleted, or its window closed.");
  return empty("This store is empty", "Its keys appear here as blocks write them.");
}

/** The start of the period, beside a period's id. */
function periodNote(store, key) {
  const found = windowOf(store, key);
  if (!found || found.suffix !== undefined) return null;
  return html("span.faint", `${periodStart(found.id * found.window.seconds, found.window.seconds)} UTC`);
}

function branch(store, prefix, entry, into) {
  const whole = entry.prefix.slice(0, -1);
  const name = html("span.name", chainText(whole.slice(prefix.length)), html("span.faint.code", ":"));
  return html("li", html("a.branch", { href: into(entry.prefix) }, name, periodNote(store, whole)));
}

function leaf(store, prefix, { key, value }, chosen, before) {
  const brief = briefValue(value, store.value_type);
  const hasChanged =
    before.has(key) && briefValue(before.get(key), store.value_type).textContent !== brief.textContent;
  return html(
    "li",
    html(
      "a.leaf",
      { href: linkWith({ key }), "aria-current": key === chosen && "true", onclick: showDetail },
      html("span.name", chainText(key.slice(prefix.length))),
      periodNote(store, key),
      html("span.value", { class: hasChanged && "changed", "data-identity": brief.textContent }, brief),
    ),
  );
}

/** On a narrow screen, the key's panel is above the list. */
function showDetail() {
  scrollTo({ top: 0 });
}
