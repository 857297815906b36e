// Keys and values from the chain. They are shown digit for digit, and never as markup.

import { html } from "./dom.js";
import { counted, visible } from "./format.js";

const NUMBER_TYPES = ["bigint", "bigdecimal", "int64", "float64"];
const LONG_FRACTION = /(\.0*[1-9]\d{7})\d{3,}$/; // all its digits would hide the size of the number
const GROUPED_DIGITS_MAX = 90;
const BRIEF_CHARACTERS_MAX = 200;
const FULL_CHARACTERS_MAX = 20_000;
const ITEMS_MAX = 200;

export const isNumberType = (type) => NUMBER_TYPES.includes(type);

export function chainText(text, lengthMax = BRIEF_CHARACTERS_MAX) {
  return text === "" ? html("i.faint", "empty") : html("bdi.code", visible(text, lengthMax));
}

/** The groups of digits are set apart by margins, so a copy has the plain number. */
function number(value, lengthMax) {
  const [, sign, whole, rest] = /^(-?)(\d*)(.*)$/.exec(String(value));
  if (whole.length < 5 || whole.length > GROUPED_DIGITS_MAX) return chainText(String(value), lengthMax);
  const groups = whole.split(/(?=(?:\d{3})+$)/).map((digits) => html("span", digits));
  return html("span.code.digits", sign, groups, visible(rest, lengthMax));
}

function oneLine(value) {
  if (Array.isArray(value))
    return `[${value.slice(0, 40).map(oneLine).join(", ")}${value.length > 40 ? ", …" : ""}]`;
  if (value === null || typeof value !== "object") return String(value).slice(0, BRIEF_CHARACTERS_MAX + 1);
  return `{${Object.entries(value)
    .slice(0, 40)
    .map(([name, field]) => `${name}: ${oneLine(field)}`)
    .join(", ")}}`;
}

/** For a cell of a table. `type` is the value type of its store or column. */
export function briefValue(value, type) {
  if (value === null) return html("i.faint", "none");
  if (typeof value === "object") return chainText(oneLine(value));
  if (!isNumberType(type)) return chainText(String(value));
  const cut = String(value).replace(LONG_FRACTION, "$1…");
  return html("span", { title: cut !== String(value) && value }, number(cut, BRIEF_CHARACTERS_MAX));
}

/** `budget` is shared by all that is nested, so that a value of 10 MiB cannot stall the page. */
export function fullValue(value, type, budget = { items: ITEMS_MAX, characters: FULL_CHARACTERS_MAX }) {
  if (value === null) return html("i.faint", "none");
  if (typeof value !== "object") {
    const [text, room] = [String(value), Math.max(budget.characters, BRIEF_CHARACTERS_MAX)];
    budget.characters -= text.length;
    const rest =
      text.length > room && html("i.faint", ` and ${counted(text.length - room, "more character")}`);
    return [isNumberType(type) ? number(value, room) : chainText(text, room), rest];
  }
  const names = Array.isArray(value) ? value.keys() : Object.keys(value);
  const length = value instanceof Array ? value.length : names.length;
  const fields = [];
  for (const name of names) {
    if (budget.items-- <= 0) break;
    fields.push([html("dt", chainText(String(name))), html("dd", fullValue(value[name], type, budget))]);
  }
  const rest =
    length > fields.length && html("i.faint", `and ${counted(length - fields.length, "more item")}`);
  return length ? [html("dl.fields", fields), rest] : html("i.faint", "empty");
}
