// Where the reader is. It is all in the URL's fragment, so a link or a reload comes back to the same place.

import { queryOf } from "./api.js";

export function place() {
  const [view, query] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  return { view, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

export function linkTo(view, parameters = {}) {
  const query = queryOf(parameters);
  return `#/${view}${query && "?"}${query}`;
}

/** The present place, with some parameters changed. */
export function linkWith(changes) {
  const { view, parameters } = place();
  return linkTo(view, { ...parameters, ...changes });
}
