// Turns values into numbers to draw. Only positions are rounded: a readout shows the value itself.

import { isNumberType } from "../core/values.js";

const CANDLE = ["open", "high", "low", "close"];
const DECIMAL = /^-?\d+(\.\d+)?$/;
const FIELDS_MAX = 50;

const isNumeric = (value) => typeof value === "number" || (typeof value === "string" && DECIMAL.test(value));

/** What can be drawn of these values. `read` gives a value's numbers: one, or a candle's four. */
export function seriesOf(values, type) {
  const latest = values.findLast((value) => value !== null);
  if (Array.isArray(latest)) return [{ name: "items", read: (value) => [value.length] }];
  if (isNumberType(type)) return [{ name: "", read: (value) => [value] }];
  if (typeof latest !== "object") return [];
  const fields = Object.keys(latest)
    .filter((name) => isNumeric(latest[name]))
    .slice(0, FIELDS_MAX);
  const series = fields.map((name) => ({ name, read: (value) => [value[name]] }));
  const candles = { name: "candles", parts: CANDLE, read: (value) => CANDLE.map((name) => value[name]) };
  return CANDLE.every((name) => fields.includes(name)) ? [candles, ...series] : series;
}

/** `null` where the key had no value, or its record lacks the number. */
export function numbersOf(series, value) {
  const numbers = value === null ? null : series.read(value);
  return numbers?.every(isNumeric) ? numbers : null;
}

/**
 * `toFloat` for these exact numbers. If they differ only in digits that a double or a label would lose,
 * it gives their distance from `origin`.
 */
export function floatsFor(numbers, startsAtZero) {
  const floats = numbers.map(Number);
  const [low, high] = [Math.min(...floats), Math.max(...floats)];
  const isNarrow = !(high - low > 1e-6 * Math.abs(high)) && Math.abs(high) >= 1e9;
  const canShift = numbers.every((number) => DECIMAL.test(number)) && new Set(numbers).size > 1;
  if (startsAtZero || !isNarrow || !canShift) return { origin: null, toFloat: Number };
  const wholeOf = (number) => BigInt(String(number).split(".")[0]);
  const fractionOf = (number) => Number(String(number).replace(/\d+/, "0"));
  const origin = numbers.map(wholeOf).reduce((least, one) => (one < least ? one : least));
  return {
    origin: String(origin),
    toFloat: (number) => Number(wholeOf(number) - origin) + fractionOf(number),
  };
}
