// The browser of keys: one level of a store on the left, and the chosen key and the deltas on the right.

import { html } from "../core/dom.js";
import { node } from "../core/node.js";
import { empty } from "../core/parts.js";
import { linkTo } from "../core/route.js";
import { deltas } from "./deltas.js";
import { detail } from "./detail.js";
import { level } from "./level.js";

export function keys(parameters) {
  const { stores } = node.catalog;
  const store =
    parameters.store === undefined ? stores[0] : stores.find((one) => one.name === parameters.store);
  if (!store)
    return empty("This node has no such store", html("a", { href: linkTo("keys") }, "See its stores"));
  const { key, prefix = "", filter = "" } = parameters;
  return html(
    "div.browser",
    level(store, parameters),
    html("div.stack", key === undefined ? null : detail(store, key), deltas(store, prefix + filter)),
  );
}
