// A windowed key over its periods.

import { chart } from "../chart/chart.js";
import { get } from "../core/api.js";
import { html } from "../core/dom.js";
import { duration, periodStart } from "../core/format.js";
import { loaded } from "../core/loading.js";
import { node } from "../core/node.js";
import { button, empty, panel, whenLoaded } from "../core/parts.js";
import { keep, redraw } from "../core/screen.js";

const PERIODS = 60;
const PERIODS_DRAWN_MIN = 12;

/** `{window, id, suffix}` if the key lies in one of the store's windows. */
export function windowOf(store, key) {
  const [, segment, id, suffix] = /^([^:]*):(0|[1-9]\d{0,14})(?::(.*))?$/s.exec(key) ?? [];
  const window = store.windows.find((one) => one.segment === segment);
  return window ? { window, id: Number(id), suffix } : null;
}

export function periods(store, { window, id, suffix }) {
  const current = Math.floor((node.status.head?.timestamp ?? 0) / window.seconds);
  // Without a stop, the chart follows the head.
  const view = keep(["periods in view", store.name, window.segment, id, suffix], () => ({
    stop: id > current - PERIODS && id <= current ? null : id + PERIODS / 2,
  }));
  const asked = { store: store.name, window: window.segment, suffix, stop: view.stop, limit: PERIODS };
  const state = loaded(["periods", asked], (signal) => get("periods", asked, signal));
  const end = view.stop ?? current + 1;
  const mover = (text, by, isPossible) => {
    const move = () => {
      if (isPossible) view.stop = end + by > current ? null : end + by;
      redraw();
    };
    return button(text, move, { "aria-disabled": String(!isPossible) });
  };
  const aside = store.keep_closed && [
    mover("Earlier", -PERIODS, end > PERIODS),
    mover("Later", PERIODS, view.stop !== null),
  ];
  const drawing = keep(["periods' chart", store.name, window.segment, suffix], () => ({}));
  const draw = (data) => {
    if (!data.periods.length) return empty("No values in these periods");
    const time = (period) => periodStart(period * window.seconds, window.seconds);
    return chart(drawing, {
      label: "Value by period",
      type: store.value_type,
      shape: ["add", "set_sum"].includes(store.policy) ? "bars" : "line",
      from: Math.max(data.start, Math.min(data.periods[0].id, data.stop - PERIODS_DRAWN_MIN)) - 0.5,
      to: data.stop - 0.5,
      points: data.periods.map((period) => ({
        x: period.id,
        value: period.value,
        label: `${time(period.id)} UTC`,
      })),
      tickOf: (period) => time(period).replace(/^\d{4}-(?=.* )/, ""),
      marked: id,
    });
  };
  const note =
    !store.keep_closed &&
    html("p.caption", "This store drops closed periods. Declare it with keep_closed=True to see them.");
  return panel(
    { title: `By period of ${duration(window.seconds)}`, aside, name: "periods" },
    whenLoaded(state, draw),
    note,
  );
}
