// An entity's rows, a page at a time.

import { html } from "./core/dom.js";
import { count, counted, moment, visible } from "./core/format.js";
import { node } from "./core/node.js";
import { filterBox, loadedPage, orderToggle, pager } from "./core/pages.js";
import { choice, empty, table, whenLoaded } from "./core/parts.js";
import { linkTo } from "./core/route.js";
import { briefValue, chainText, isNumberType } from "./core/values.js";

export function entities({ entity: name, filter = "", reverse }) {
  const all = node.catalog.entities;
  const entity = all.find((one) => one.name === name) ?? all[0];
  if (!entity) {
    return empty(
      "This node has no entities",
      "An entity is a table made of keys. Declare one with pipeline.entity(…).",
    );
  }
  const asked = { entity: entity.name, prefix: entity.prefix + filter, reverse: reverse === "true" };
  const state = loadedPage("rows", asked);
  const names = all.map((one) => [one.name, visible(one.name)]);
  return html(
    "section.panel.entity",
    { "aria-label": "Rows", tabindex: -1, "data-refocus": true },
    html(
      "div.toolbar",
      choice("Entity", names, entity.name, (chosen) =>
        location.assign(linkTo("entities", { entity: chosen })),
      ),
      html("span.pattern.faint", chainText(entity.pattern)),
      filterBox(`${visible(entity.columns.find((column) => column.is_key)?.name ?? "Key")} starts with…`),
      orderToggle(asked.reverse),
    ),
    whenLoaded(state, (data) => rows(entity, data, filter)),
    entity.columns.some((column) => column.is_key && isNumberType(column.type)) &&
      html("p.caption", "Rows are in the order of their keys as text, so 10 comes before 9."),
    pager(asked, state.data, (data) => `${counted(data.rows.length, "row")} at block ${count(data.block)}`),
  );
}

function rows(entity, data, filter) {
  if (!data.rows.length) {
    if (data.next) return empty("No rows among these keys", "There are more keys on the next page.");
    return filter
      ? empty("No row starts with that")
      : empty("No rows yet", "They appear as blocks write their keys.");
  }
  const isTime = (column) => column.name === "starts_at" && column.type === "int64";
  const columns = entity.columns.map((column) => [
    isTime(column) ? "starts_at (UTC)" : visible(column.name),
    isNumberType(column.type) && !column.is_key && !isTime(column) ? "number" : "",
  ]);
  const cell = (value, column) => {
    if (isTime(column) && value !== null) return moment(value);
    return briefValue(value, column.is_key ? "string" : column.type);
  };
  return table(
    "Rows",
    columns,
    data.rows.map((row) => entity.columns.map((column) => cell(row[column.name], column))),
  );
}
