// The module graph. Pointing at a module, or focusing it, picks out what it reads and what reads it.

import { html, svg } from "../core/dom.js";
import { percent, visible } from "../core/format.js";
import { empty, panel, scroller } from "../core/parts.js";
import { linkTo } from "../core/route.js";
import { keep, redraw } from "../core/screen.js";
import { BOX_HEIGHT, layOut } from "./layout.js";

const NAME_CHARACTERS_MAX = 24;
const CHARACTER_WIDTH = 7.3;
const PADDING = 9;
const MARGIN = 3;
const SCALE_MIN = 0.82; // below it the names are hard to read, so the graph scrolls instead

export function graph(declared, stale) {
  if (!declared.length) {
    return panel({ title: "Modules" }, empty("No pipeline runs here", "A client writes this node's blocks."));
  }
  const modules = withSources(declared);
  const shape = modules.map(({ name, inputs }) => ({ name, inputs, width: widthOf(name) }));
  const state = keep(["graph", shape], () => ({ ...layOut(shape), picked: null }));
  const picked = modules.find((module) => module.name === state.picked);
  const touches = (edge) => edge.from === state.picked || edge.to === state.picked;
  const near = new Set([
    state.picked,
    ...state.edges.filter(touches).flatMap((edge) => [edge.from, edge.to]),
  ]);
  const most = Math.max(...declared.map((module) => module.time_share ?? 0));
  const [width, height] = [state.width + 2 * MARGIN, state.height + 2 * MARGIN];
  const drawing = svg(
    "svg.graph",
    {
      viewBox: `${-MARGIN} ${-MARGIN} ${width} ${height}`,
      style: `min-width: ${Math.round(SCALE_MIN * width)}px; max-width: ${Math.round(1.08 * width)}px`,
      class: picked && "has-pick",
    },
    svg("path.edges", { d: state.edges.map(curve).join("") }),
    svg("path.edges.picked", { d: state.edges.filter(touches).map(curve).join("") }),
    modules.map((module) =>
      box(module, state, { most, isNear: near.has(module.name), isStale: stale.includes(module.name) }),
    ),
  );
  const caption = html("p.caption", picked ? description(picked, modules) : slowest(declared));
  return panel(
    { title: "Modules", aside: "share of the handlers' time", name: "modules" },
    scroller("Module graph", drawing),
    caption,
  );
}

/** Each after its inputs. An input that is no module, such as `events`, becomes a source. The clock is left out. */
function withSources(declared) {
  const byName = new Map(declared.map((module) => [module.name, module]));
  const ordered = new Map();
  const add = (name) => {
    if (ordered.has(name)) return;
    const module = byName.get(name) ?? { name, kind: "source", inputs: [] };
    const inputs = module.inputs.filter((input) => byName.has(input) || input !== "clock");
    inputs.forEach(add);
    ordered.set(name, { ...module, inputs });
  };
  [...byName.keys()].forEach(add);
  return [...ordered.values()];
}

const label = (name) => visible(name, NAME_CHARACTERS_MAX);
const widthOf = (name) => Math.ceil(Math.max(10, label(name).length) * CHARACTER_WIDTH) + 2 * PADDING;

function curve({ path }) {
  const steps = path.slice(1).map((to, at) => {
    const from = path[at];
    const middle = (from.x + from.width + to.x) / 2;
    return `H${from.x + from.width}C${middle},${from.y} ${middle},${to.y} ${to.x},${to.y}`;
  });
  return `M${path[0].x + path[0].width},${path[0].y}${steps.join("")}`;
}

function box({ name, kind, time_share: share }, state, { most, isNear, isStale }) {
  const { x, y, width } = state.boxes.get(name);
  const pick = (picked) => () => {
    state.picked = picked;
    redraw();
  };
  const size = { width, height: BOX_HEIGHT, rx: 6 };
  return svg(
    kind === "store" ? "a.module" : "g.module",
    {
      class: [kind, isNear && "near", isStale && "is-stale"].filter(Boolean).join(" "),
      transform: `translate(${x},${y - BOX_HEIGHT / 2})`,
      href: kind === "store" && linkTo("keys", { store: name }),
      role: kind !== "store" && "img",
      tabindex: 0,
      "aria-label": `${visible(name)}, ${kind}${kind === "source" ? "" : `, ${percent(share)}`}`,
      onpointerenter: pick(name),
      onpointerleave: pick(null),
      onfocus: pick(name),
      onblur: pick(null),
    },
    svg("rect.back", size),
    svg("rect.heat", { ...size, opacity: most ? (0.3 * (share ?? 0)) / most : 0 }),
    svg("text.name", { x: PADDING, y: 17 }, label(name)),
    svg("text.kind", { x: PADDING, y: 32 }, isStale ? "stale" : kind),
    kind !== "source" && svg("text.time", { x: width - PADDING, y: 32 }, percent(share)),
  );
}

function description({ name, inputs }, modules) {
  const readers = modules.filter((module) => module.inputs.includes(name)).map((module) => module.name);
  const list = (words, names) =>
    names.length > 0 && html("span", `${words} ${visible(names.join(", "), 2000)}`);
  return [html("strong.code", visible(name)), list("reads", inputs), list("is read by", readers)];
}

function slowest(modules) {
  const timed = modules.filter((module) => module.time_share > 0).sort((a, b) => b.time_share - a.time_share);
  if (!timed.length) return html("span", "No time has been measured yet.");
  const named = timed
    .slice(0, 4)
    .map(({ name, time_share: share }) =>
      html("span", html("strong.code", label(name)), ` ${percent(share)}`),
    );
  return [html("span", "Most time"), named];
}
