// The controls of a paged list: a filter, the order, and the way from page to page.

import { get } from "./api.js";
import { html } from "./dom.js";
import { loaded } from "./loading.js";
import { button, toggle } from "./parts.js";
import { linkWith, place } from "./route.js";
import { keep } from "./screen.js";

const PAGE_ENTRIES = 50;
const TYPING_MILLISECONDS = 200;

let typing;

/** The page at the place's `page`, which is the query of a `next`; or else the first. */
export function loadedPage(route, parameters) {
  const query = place().parameters.page ?? { ...parameters, limit: PAGE_ENTRIES };
  return loaded([route, query], (signal) => get(route, query, signal));
}

export function filterBox(label) {
  const from = location.hash;
  const oninput = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => {
      // Unless the reader has gone elsewhere meanwhile.
      if (withoutFilter(location.hash) !== withoutFilter(from)) return;
      location.replace(linkWith({ filter: target.value || null, page: null }));
    }, TYPING_MILLISECONDS);
  };
  const value = place().parameters.filter ?? "";
  const plain = { spellcheck: "false", autocapitalize: "off", autocomplete: "off" };
  return html("input.filter", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    value,
    oninput,
    ...plain,
  });
}

const withoutFilter = (hash) => hash.replace(/[?&](filter|page)=[^&]*/g, "");

export function orderToggle(isReversed) {
  return toggle("Descending", isReversed, () =>
    location.assign(linkWith({ reverse: !isReversed, page: null })),
  );
}

/** `list` names the list, whose way back is remembered while it is shown. */
export function pager(list, data, summary) {
  const earlier = keep(["earlier pages", list], () => new Map());
  const page = place().parameters.page ?? null;
  const next = data?.next?.replace(/^[^?]*\?/, "");
  const go = (to) => location.assign(linkWith({ page: to }));
  if (next) earlier.set(next, page);
  const back = page && !earlier.has(page) ? "First" : "Previous";
  return html(
    "footer.pager",
    html("span.faint", data && summary(data)),
    (page || next) && [
      button(back, () => page && go(earlier.get(page) ?? null), { "aria-disabled": String(!page) }),
      button("Next", () => next && go(next), { "aria-disabled": String(!next) }),
    ],
  );
}
