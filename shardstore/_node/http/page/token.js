import { setToken } from "./core/api.js";
import { html } from "./core/dom.js";
import { node, pollNow } from "./core/node.js";

export function tokenForm() {
  const field = html("input", {
    id: "token",
    type: "password",
    required: true,
    autofocus: true,
    autocomplete: "current-password",
    pattern: "[ -~]+", // a header can carry nothing else
    title: "A token has only ASCII characters.",
  });
  return html(
    "form.panel.token",
    { onsubmit: unlock },
    html("h2", "This node needs a token"),
    html("p.faint", "The read-only token is enough. It stays in this tab, and goes only to this node."),
    html("label", { for: "token" }, "Token"),
    html("div.row", field, html("button.primary", "Unlock")),
    html("p.bad-text", { role: "alert" }, node.isTokenWrong && "The node refused that token."),
  );
}

function unlock(event) {
  event.preventDefault();
  setToken(event.target.elements.token.value.trim());
  pollNow();
}
