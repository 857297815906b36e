// The chosen key: its whole value, and its charts.

import { get } from "../core/api.js";
import { html } from "../core/dom.js";
import { count } from "../core/format.js";
import { loaded } from "../core/loading.js";
import { empty, panel, whenLoaded } from "../core/parts.js";
import { linkWith } from "../core/route.js";
import { chainText, fullValue } from "../core/values.js";
import { history } from "./history.js";
import { periods, windowOf } from "./periods.js";

const KEY_CHARACTERS_MAX = 1000;

export function detail(store, key) {
  const asked = { store: store.name, key, closed: store.keep_closed };
  const state = loaded(["value", asked], (signal) => get("get_many", asked, signal));
  const aside = [
    state.data && `at block ${count(state.data.block)}`,
    html("a", { href: linkWith({ key: null }) }, "Close"),
  ];
  const value = ({ entries: [{ value }] }) =>
    value === null
      ? empty("This key has no value now")
      : html("div.whole", fullValue(value, store.value_type));
  const window = windowOf(store, key);
  return html(
    "div.stack.detail",
    panel(
      { title: "Value", aside },
      html("p.key", chainText(key, KEY_CHARACTERS_MAX)),
      whenLoaded(state, value),
    ),
    window && periods(store, window),
    store.keep_history && history(store, key),
  );
}
