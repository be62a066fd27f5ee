// Numbers and durations, as the terminal spells them.

const TIME_UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];
const BYTE_UNITS = [["Pi", 2 ** 50], ["Ti", 2 ** 40], ["Gi", 2 ** 30], ["Mi", 2 ** 20], ["Ki", 2 ** 10], ["", 1]];
const NUMBERS = new Intl.NumberFormat("en-US", { maximumFractionDigits: 2 });
const TENTHS = new Intl.NumberFormat("en-US", { minimumFractionDigits: 1, maximumFractionDigits: 1 });
const NOUNS = { gpus: "GPUs", cpu: "CPU", memory: "memory" };

const number = (value) => NUMBERS.format(value >= 100 ? Math.round(value * 10) / 10 : value);
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const hours = (seconds) => TENTHS.format(seconds / 3600);
const percent = (share) => `${(100 * share).toFixed(1)}%`;

function duration(seconds, units = 2) {
  if (seconds < 59.5) return `${Number(seconds.toPrecision(3))}s`;
  let left = Math.round(seconds);
  const first = TIME_UNITS.findIndex(([, size]) => left >= size);
  const part = ([unit, size]) => {
    const count = Math.floor(left / size);
    left %= size;
    return count ? count + unit : "";
  };
  return TIME_UNITS.slice(first, first + units).map(part).join("");
}

/** The suffix, and how much of the resource it stands for. */
function unitOf(resource, size) {
  if (resource === "memory") return BYTE_UNITS.find(([, unit]) => size >= unit) ?? ["", 1];
  return ["", resource === "cpu" ? 1000 : 1];
}

function amount(resource, size) {
  const [suffix, unit] = unitOf(resource, size);
  return number(size / unit) + suffix;
}

/** The text with what cannot be seen spelt out, such as a terminal's escape or a change of direction. */
function visible(text) {
  return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (each) => {
    const code = each.codePointAt(0).toString(16);
    return code.length <= 2 ? `\\x${code.padStart(2, "0")}` : `\\u${code.padStart(4, "0")}`;
  });
}

const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
const RULER = document.createElement("canvas").getContext("2d");

/** A function that fits any of these names into `width`, by leaving out first the words that most of them share. */
function shortener(names, font, width) {
  const wordsOf = (name) => visible(name).split(/(?<=[-/._])/);
  const counts = new Map();
  for (const name of names) for (const word of new Set(wordsOf(name))) counts.set(word, (counts.get(word) ?? 0) + 1);
  RULER.font = font;
  const fits = (text) => RULER.measureText(text).width <= width;
  return (name) => {
    const words = wordsOf(name);
    const order = [...words.keys()].sort((first, second) => counts.get(words[second]) - counts.get(words[first]) || second - first);
    let text = words.join("");
    for (const index of order.slice(0, -1)) {
      if (fits(text)) return text;
      words[index] = "…";
      text = words.join("").replace(/…+/g, "…");
    }
    while (text.length > 2 && !fits(text)) text = `…${text.slice(2)}`;
    return text;
  };
}
