// The whole page is one function of its state. Whoever changes the state calls `redraw`.

import { patch } from "./dom.js";

const held = new Map();
let render = () => [];
let isDue = false;

export function show(renderer) {
  render = renderer;
  redraw();
}

export function redraw() {
  if (!isDue) requestAnimationFrame(draw);
  isDue = true;
}

/** State that lasts while each drawing asks for it by this name. Then its signal aborts. */
export function keep(name, create) {
  const id = JSON.stringify(name);
  if (!held.has(id)) {
    const controller = new AbortController();
    held.set(id, { controller, state: create(controller.signal) });
  }
  held.get(id).isUsed = true;
  return held.get(id).state;
}

function draw() {
  isDue = false;
  const focused = document.activeElement;
  patch(document.getElementById("app"), render());
  for (const [id, entry] of held) {
    if (!entry.isUsed) {
      entry.controller.abort();
      held.delete(id);
    }
    entry.isUsed = false;
  }
  // A link that was followed may be gone. The keyboard then goes on from where it was, not from the top.
  if (!focused?.isConnected) document.querySelector("[data-refocus]")?.focus({ preventScroll: true });
}

export function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** A tab that nobody sees asks the node for nothing. */
export async function untilVisible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}
