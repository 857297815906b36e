// Data that a view shows, loaded again when the node's state has moved.

import { node } from "./node.js";
import { keep, redraw } from "./screen.js";

const REST_PER_WORK = 10; // so that a slow query takes at most a tenth of the node's time

/** Gives `{data, before, error}`. `before` is the data of the load before. */
export function loaded(name, load) {
  const state = keep(name, (signal) => ({ signal, data: null, before: null, error: null, restsUntil: 0 }));
  const isBehind = state.error ? state.heardAt !== node.heardAt : state.position !== node.stats.position;
  if (isBehind && node.link === "connected" && performance.now() >= state.restsUntil) reload(state, load);
  return state;
}

async function reload(state, load) {
  const started = performance.now();
  Object.assign(state, { restsUntil: Infinity, position: node.stats.position, heardAt: node.heardAt });
  try {
    const data = await load(state.signal);
    Object.assign(state, { data, before: state.data, error: null });
  } catch (error) {
    // What was loaded stays in sight while the node is away.
    Object.assign(state, { error, data: [0, 503].includes(error.status) ? state.data : null });
  }
  const ended = performance.now();
  state.restsUntil = ended + Math.min(REST_PER_WORK * (ended - started), 10_000);
  redraw();
}
