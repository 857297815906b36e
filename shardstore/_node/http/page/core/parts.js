// The pieces that every view is made of.

import { html } from "./dom.js";
import { sentence } from "./format.js";

export function panel({ title, aside, name }, ...content) {
  const heading = html("header", html("h2", title), html("div.aside", aside));
  return html("section.panel", { class: name, "aria-label": title }, heading, content);
}

export const empty = (title, hint) => html("div.empty", html("strong", title), hint && html("p", hint));
export const loading = () => html("div.empty.loading", { role: "status" }, "Loading…");
export const tag = (text, tone) => html("span.tag", { class: tone }, text);

/** `state` is from `loaded`. */
export function whenLoaded(state, render) {
  if (state.data) return contained(() => render(state.data));
  if (!state.error) return loading();
  return html(
    "div.empty",
    { role: "alert" },
    html("strong", "This could not be loaded"),
    sentence(state.error.message),
  );
}

/** A value that one panel cannot draw must not freeze the others. */
function contained(render) {
  try {
    return render();
  } catch (error) {
    reportError(error);
    return empty("This could not be drawn", "The browser's console has the error.");
  }
}

export function bar(share, tone) {
  const width = `width: ${(100 * Math.min(1, Math.max(0, share || 0))).toFixed(1)}%`;
  return html("span.bar", { class: tone, "aria-hidden": "true" }, html("span", { style: width }));
}

/** Each column is `[heading, class]`, and each row a list of cells. */
export function table(label, columns, rows) {
  const headings = columns.map(([heading, kind]) => html("th", { class: kind, scope: "col" }, heading));
  const body = rows.map((row) =>
    html(
      "tr",
      row.map((cell, at) => html("td", { class: columns[at][1] }, cell)),
    ),
  );
  return scroller(label, html("table", html("thead", html("tr", headings)), html("tbody", body)));
}

export function scroller(label, content) {
  return html("div.scroller", { tabindex: 0, role: "group", "aria-label": label }, content);
}

export function button(text, onclick, properties = {}) {
  return html("button", { type: "button", onclick, ...properties }, text);
}

export const toggle = (text, isOn, onclick) => button(text, onclick, { "aria-pressed": String(isOn) });

/** Each option is `[value, text]`. */
export function choice(label, options, chosen, choose) {
  const listed = options.map(([value, text]) => html("option", { value, selected: value === chosen }, text));
  return html("select", { "aria-label": label, onchange: (event) => choose(event.target.value) }, listed);
}
