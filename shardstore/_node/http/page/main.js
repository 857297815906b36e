import { html } from "./core/dom.js";
import { moment, sentence } from "./core/format.js";
import { node, watchNode } from "./core/node.js";
import { empty, loading } from "./core/parts.js";
import { place } from "./core/route.js";
import { redraw, show } from "./core/screen.js";
import { entities } from "./entities.js";
import { header, stateOfNode } from "./header.js";
import { keys } from "./keys/view.js";
import { overview } from "./overview/view.js";
import { tokenForm } from "./token.js";

const VIEWS = [
  { name: "", title: "Overview", render: overview },
  { name: "keys", title: "Keys", render: keys, needsDatabase: true },
  { name: "entities", title: "Entities", render: entities, needsDatabase: true },
];

function page() {
  const { view: name, parameters } = place();
  const view = VIEWS.find((one) => one.name === name) ?? VIEWS[0];
  const isStale = node.link === "lost" && node.status !== null;
  document.title = `${stateOfNode().text} · ${view.title} · shardstore`;
  return [
    header(VIEWS, view),
    html("div.banners", { role: "status" }, isStale && lostBanner()),
    html("main", { class: isStale && "stale", "data-identity": view.name }, content(view, parameters)),
  ];
}

function content(view, parameters) {
  if (node.link === "connecting") return loading();
  if (node.link === "locked") return tokenForm();
  if (!node.status)
    return empty("The node cannot be reached", `${sentence(node.problem.message)} Trying again…`);
  if (view.needsDatabase && !(node.stats && node.catalog)) {
    return empty("The database is not open yet", "This view fills as soon as it is.");
  }
  return view.render(parameters);
}

function lostBanner() {
  const since = `What you see is from ${moment(node.heardAt)} UTC. Trying again…`;
  return html("p.banner.bad", html("strong", "Disconnected. "), `${sentence(node.problem.message)} ${since}`);
}

addEventListener("hashchange", redraw);
addEventListener("resize", redraw);
show(page);
watchNode();
