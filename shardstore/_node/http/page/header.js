// The bar at the top: the views, and the node's state in a word.

import { hasToken, setToken } from "./core/api.js";
import { html } from "./core/dom.js";
import { count } from "./core/format.js";
import { node, pollNow } from "./core/node.js";
import { button } from "./core/parts.js";
import { linkTo } from "./core/route.js";

const STATES = {
  connecting: ["Connecting", "plain"],
  locked: ["Locked", "plain"],
  lost: ["Disconnected", "bad"],
  starting: ["Starting", "busy"],
  catching_up: ["Catching up", "busy"],
  rebuilding: ["Rebuilding", "busy"],
  live: ["Live", "good"],
  serving: ["Serving", "good"],
  finished: ["Finished", "good"],
  failing: ["Failing", "bad"],
};

export function stateOfNode() {
  const state = node.link === "connected" ? node.status.state : node.link;
  const [text, tone] = STATES[state] ?? [state, "plain"];
  return { text, tone: tone === "good" && !node.status.ready ? "warn" : tone };
}

export function header(views, current) {
  const { text, tone } = stateOfNode();
  const links = views.map((view) =>
    html("a", { href: linkTo(view.name), "aria-current": view === current && "page" }, view.title),
  );
  const logo = html("img", { src: "page/icon.svg", alt: "", width: 20, height: 20 });
  return html(
    "header.top",
    html("h1", logo, "shardstore", html("small.faint", node.status?.version)),
    html("nav", { "aria-label": "Views" }, links),
    html(
      "div.standing",
      node.status?.head && html("span.faint.optional", `block ${count(node.status.head.number)}`),
      html("span.state", { class: tone, role: "status" }, text),
      hasToken() && node.link !== "locked" && button("Lock", forgetToken, { title: "Forget the token" }),
    ),
  );
}

function forgetToken() {
  setToken(null);
  pollNow();
}
