// What the page knows of the node, asked for again each second.

import { get, hasToken } from "./api.js";
import { pause, redraw, untilVisible } from "./screen.js";

const POLL_MILLISECONDS = 1000;
const CATALOG_MILLISECONDS = 10_000;
const SAMPLES_MAX = 120;

export const node = {
  link: "connecting", // or "connected", "lost" or "locked"
  problem: null,
  isTokenWrong: false,
  heardAt: null,
  status: null,
  stats: null, // null, with the catalog, until the database has opened
  catalog: null,
  samples: [], // the last statuses
};

let catalogOf = null;
let wake = () => {};

export const pollNow = () => wake();

export async function watchNode() {
  for (;;) {
    await untilVisible();
    const woken = new Promise((resolve) => (wake = resolve));
    await poll();
    redraw();
    await (node.link === "locked" ? woken : Promise.race([woken, pause(POLL_MILLISECONDS)]));
  }
}

async function poll() {
  const sentToken = hasToken();
  try {
    const [status, stats] = await Promise.all([get("status"), get("stats").catch(unlessUnavailable)]);
    // A restart may bring other stores, and other entities without any sign.
    const era =
      stats &&
      JSON.stringify([
        Object.keys(stats.stores),
        status.state,
        Math.floor(Date.now() / CATALOG_MILLISECONDS),
      ]);
    if (stats && era !== catalogOf) {
      const catalog = await get("catalog").catch(unlessUnavailable);
      if (catalog) [node.catalog, catalogOf] = [catalog, era];
    }
    node.samples = [...node.samples, status].slice(-SAMPLES_MAX);
    Object.assign(node, {
      link: "connected",
      status,
      stats: stats ?? node.stats,
      heardAt: Date.now() / 1000,
    });
  } catch (error) {
    catalogOf = null;
    Object.assign(node, {
      link: error.status === 401 ? "locked" : "lost",
      problem: error,
      isTokenWrong: sentToken,
    });
    if (node.link === "locked")
      Object.assign(node, { status: null, stats: null, catalog: null, samples: [] });
  }
}

function unlessUnavailable(error) {
  if (error.status !== 503) throw error;
  return null;
}
