// Building blocks. Text only ever enters the page through `append`, so nothing from the cluster becomes markup.

const USAGE = { warning: 80, critical: 90 };
const UNITS = { pct: "%", gib: " GiB", mib_s: " MiB/s", days: " d" };
const WORDS = { cpu: "CPU", ha: "HA", id: "ID", io: "I/O", iowait: "I/O wait", mem: "memory", net: "network" };
const TONES = {
  ok: "ok", online: "ok", done: "ok",
  info: "info", running: "info",
  warning: "warning", unknown: "warning", maintenance: "warning",
  critical: "critical", offline: "critical", failed: "critical",
};
const UTC_TIME = /^\d{4}-\d\d-\d\dT\d\d:\d\dZ$/;

function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  element.append(...children.flat().filter((child) => child != null && child !== false && child !== ""));
  return element;
}

const isTable = (value) => Array.isArray(value?.columns) && Array.isArray(value?.rows);
const rowsOf = (table) =>
  table?.rows.map((row) => Object.fromEntries(table.columns.map((name, place) => [name, row[place]]))) ?? [];

/** `mem_gib` is "Memory" in " GiB". */
function named(key) {
  const suffix = Object.keys(UNITS).find((unit) => key.endsWith(`_${unit}`));
  const words = (suffix ? key.slice(0, -suffix.length - 1) : key).split("_").map((word) => WORDS[word] ?? word);
  return { label: words.join(" ").replace(/^./, (first) => first.toUpperCase()), unit: UNITS[suffix] ?? "" };
}

const number = (value, unit = "") => (value == null ? "–" : value.toLocaleString("en") + unit);
const moment = (time) =>
  new Date(time).toLocaleString("en-GB", {
    day: "numeric", month: "short", hour: "2-digit", minute: "2-digit", timeZone: "UTC",
  });
const badge = (word, text = word) => h(`span.badge.${Object.hasOwn(TONES, word) ? TONES[word] : ""}`, text);
const section = (title, ...content) => h("section", h("h2", title), ...content);
const heading = (title, ...beside) => h("header", h("h1", title), ...beside);
const finding = (severity, code, lines) => h(".finding", badge(severity), h("", h("b", named(code).label), lines));

/** A bar from `start` to `end`, in percent of its track. */
function meter(end, text, tone = "", start = 0) {
  const fill = h(`.fill.${tone}`);
  fill.style.marginLeft = `${start}%`;
  fill.style.width = `${Math.min(end - start, 100) || 0}%`;
  return h(".meter", h(".track", fill), h("span", text));
}

function usage(percent) {
  const tone = percent > USAGE.critical ? "critical" : percent > USAGE.warning ? "warning" : "";
  return percent == null ? h("span.quiet", "unknown") : meter(percent, number(percent, "%"), tone);
}

function cell(key, value) {
  if (key.endsWith("_pct")) return usage(value);
  if (value == null || value === false) return h("span.quiet", "–");
  if (value === true) return "yes";
  if (typeof value === "number") return number(value, named(key).unit);
  if (key === "status") return badge(value);
  return UTC_TIME.test(value) ? moment(value) : String(value);
}

/** `special` draws some columns its own way. */
function grid(table, special = {}) {
  const rows = rowsOf(table);
  const isFigure = (key) => !special[key] && !key.endsWith("_pct") && rows.some((row) => typeof row[key] === "number");
  const kind = (key) => (isFigure(key) ? ".figure" : "");
  const head = h("tr", table.columns.map((key) => h(`th${kind(key)}`, named(key).label)));
  const body = rows.map((row) =>
    h("tr", table.columns.map((key) => h(`td${kind(key)}`, special[key]?.(row) ?? cell(key, row[key])))),
  );
  return h(".scroll", h("table", h("thead", head), h("tbody", body)));
}

const tiles = (pairs) => h(".tiles", pairs.map(([label, value]) => h(".tile", h("b", value), h("span", label))));
const notices = (tone, texts = []) => texts.map((text) => h(`p.notice.${tone}`, text));

/** Any field of a result, by its shape. */
function field(key, value) {
  const title = named(key).label;
  if (isTable(value)) return value.rows.length > 0 && section(title, grid(value));
  const isRecord = typeof value === "object" && !Array.isArray(value);
  const lines = isRecord ? Object.entries(value).map(([name, item]) => [h("b", name), ` ${item}`]) : [value].flat();
  return lines.length > 0 && section(title, lines.map((line) => h("p", line)));
}

const fields = (rest) => Object.entries(rest).map(([key, value]) => value != null && field(key, value));
