// Figures, times and untrusted text, as words.

const UNKNOWN = "–";
const INVISIBLE = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;
const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const ROUGH = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

const known = (format) => (value) => (value === null || value === undefined ? UNKNOWN : format(value));

export const count = known((value) => WHOLE.format(typeof value === "string" ? BigInt(value) : value));
export const rate = known((value) =>
  value < 0.01 ? "0" : ROUGH.format(value < 10 ? value.toPrecision(2) : value),
);
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export const percent = known((share) => {
  if (share > 0 && share < 0.005) return "<1%";
  return `${share < 1 ? Math.min(99, Math.round(100 * share)) : Math.round(100 * share)}%`;
});

export const bytes = known((size) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  const scaled = size / 1024 ** power;
  return `${scaled.toFixed(power && scaled < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

export const duration = known((seconds) => {
  const units = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
    [1, "s"],
  ];
  const whole = Math.max(0, Math.round(seconds));
  const at = units.findIndex(([size]) => whole >= size || size === 1);
  const [[size, name], smaller] = units.slice(at);
  const [large, small] = [Math.floor(whole / size), smaller && Math.floor((whole % size) / smaller[0])];
  return `${count(large)} ${name}${small && large < 10 ? ` ${small} ${smaller[1]}` : ""}`;
});

/** As `2024-01-31 12:00:00`, in UTC. A time that no calendar holds stays a number. */
export const moment = known((seconds) => {
  const date = new Date(seconds * 1000);
  const year = date.getUTCFullYear();
  return year >= 0 && year <= 9999 ? date.toISOString().slice(0, 19).replace("T", " ") : String(seconds);
});

/** As much of a period's start as tells it from its neighbours. */
export function periodStart(startsAt, seconds) {
  return moment(startsAt).replace(seconds % 86400 === 0 ? / .*/ : seconds % 60 === 0 ? /:00$/ : /$/, "");
}

/** The node's messages start in lower case, to follow "error: ". */
export const sentence = (text) => visible(text.charAt(0).toUpperCase() + text.slice(1), 2000);

/** Characters that cannot be seen, or that reorder their neighbours, are spelled out. */
export function visible(text, lengthMax = 300) {
  const start =
    text.length > lengthMax ? `${text.slice(0, lengthMax).replace(/[\ud800-\udbff]$/, "")}…` : text;
  return start.replace(INVISIBLE, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);
}
