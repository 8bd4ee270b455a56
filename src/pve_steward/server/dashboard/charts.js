// One metric over time.

const WIDTH = 240;
const HEIGHT = 56;

function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** A column for each part of the window. Where there was no sample there is none. */
function plot(highs, top, unit, [start, end]) {
  const chart = svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img" });
  chart.setAttribute("aria-label", `Highest values over time: ${highs.map((value) => number(value)).join(", ")}`);
  const [width, highest] = [WIDTH / highs.length, Math.max(...highs)];
  highs.forEach((value, place) => {
    if (value == null) return;
    const height = Math.max((HEIGHT * value) / top, 1);
    const shape = { x: place * width + 0.75, y: HEIGHT - height, width: width - 1.5, height };
    const column = svg("rect", { ...shape, class: value === highest ? "peak" : "" });
    const hint = column.appendChild(svg("title", {}));
    hint.textContent = `${moment(start + ((end - start) * place) / highs.length)}: ${number(value, unit)}`;
    chart.append(column);
  });
  return chart;
}

function roundUp(value) {
  const step = 10 ** Math.floor(Math.log10(value)) / 2;
  return Math.ceil(value / step) * step;
}

function chart({ metric, avg, p95, peak, peak_at, trend, highs }, span) {
  const { label, unit } = named(metric);
  const top = unit === "%" && peak > 25 ? 100 : roundUp(Math.max(peak, ...highs));
  return h(
    ".card",
    h(".between", h("b", label), trend !== "flat" && badge("info", trend), h("span.big", number(peak, unit))),
    h(".between.quiet", h("span", `avg ${number(avg)} · p95 ${number(p95)}`), h("span", `peak ${moment(peak_at)}`)),
    plot(highs, top, unit, span),
    h(".between.quiet.axis", [moment(span[0]), `scale 0–${number(top)}`, moment(span[1])].map((text) => h("span", text))),
  );
}
