// Round places for the marks on an axis.

function stepFor(span, count) {
  const power = 10 ** Math.floor(Math.log10(span / count));
  return power * [1, 2, 5, 10].find((factor) => power * factor * count >= span);
}

const multiples = (first, last, step) =>
  Array.from({ length: Math.max(0, last - first + 1) }, (_, at) => (first + at) * step);

/** Near the ends of a double's range, an axis's steps would overflow or vanish. */
export function canBeScaled(floats) {
  const largest = Math.max(...floats.map(Math.abs));
  return largest === 0 || (largest > 1e-280 && largest < 1e280);
}

/** About `count` marks with their labels. The first and the last enclose the range. */
export function valueTicks(low, high, count) {
  if (!(high - low > 1e-12 * Math.abs(high))) {
    const margin = Math.abs(high) / 10 || 1;
    [low, high] = [low && low - margin, high + margin];
  }
  const step = stepFor(high - low, count);
  const largest = Math.max(Math.abs(low), Math.abs(high));
  const digits = Math.min(
    15,
    Math.max(1, Math.floor(Math.log10(largest + step)) - Math.floor(Math.log10(step)) + 1),
  );
  const notation = largest >= 1e15 || largest < 1e-4 ? "scientific" : largest >= 1e5 ? "compact" : "standard";
  const format = new Intl.NumberFormat("en-US", { notation, maximumSignificantDigits: digits });
  const values = multiples(Math.floor(low / step), Math.ceil(high / step), step);
  return values.map((value) => ({ value, label: value ? format.format(value).replace("E", "e") : "0" }));
}

/** At most `count` or so whole numbers within the range. */
export function wholeTicks(from, to, count) {
  const step = Math.max(1, stepFor(to - from, count));
  return multiples(Math.ceil(from / step), Math.floor(to / step), step);
}
