// The kernels' table, and the roofline.

const LIMITERS = { dram: "DRAM", l2: "L2", l1: "L1 and shared", compute: "compute", latency: "latency" };
const ROOFLINE_HEIGHT = 300;
const [LEAST_RATIO, MOST_RATIO, LEAST_SHARE] = [0.001, 1000, 0.001];

/** Each dot is held to the roof of its own precision or pipe, so that all share one plot. `kinds` give the colours. */
function rooflineCard(id, title, placed, kinds) {
  const element = svg("svg", { class: "plot", height: ROOFLINE_HEIGHT, role: "group", "aria-label": "Roofline" });
  const readout = html("p.soft.readout", "A dot's area is its share of the time. On the roof, only doing less work helps.");
  const card = html("div.card", { id }, html("h3", `${title}: arithmetic as a share of its peak, against arithmetic intensity relative to the ridge point`), element,
    html("div.legend", kinds.filter((kind) => placed.some((dot) => dot.kind === kind))
      .map((kind) => html("span", swatch(colour(kinds.indexOf(kind))), kind))), readout);
  whenSized(card, () => {
    const [right, bottom] = [Math.max(element.clientWidth, 200) - 24, ROOFLINE_HEIGHT - MARGIN.bottom];
    const along = (value, least, most) => Math.log(clamp(value, least, most) / least) / Math.log(most / least);
    const x = (ratio) => MARGIN.left + along(ratio, LEAST_RATIO, MOST_RATIO) * (right - MARGIN.left);
    const y = (share) => bottom - along(share, LEAST_SHARE, 1) * (bottom - MARGIN.top);
    const dots = placed.map(({ ratio, roofShare, timeShare, kind, text }) => {
      const tell = () => (readout.textContent = text);
      return svg("circle", { cx: x(ratio), cy: y(clamp(ratio, LEAST_RATIO, 1) * roofShare), r: 4 + 16 * Math.sqrt(timeShare ?? 0),
        fill: colour(kinds.indexOf(kind)), "fill-opacity": 0.75, stroke: "var(--card)", tabindex: 0, role: "img", "aria-label": text,
        onpointerenter: tell, onfocus: tell });
    });
    element.replaceChildren(svg("g", {},
      [0.001, 0.01, 0.1, 1].map((share) => [svg("line", { class: "grid", x1: MARGIN.left, x2: right, y1: y(share), y2: y(share) }),
        svg("text", { x: MARGIN.left - 8, y: y(share) + 4, "text-anchor": "end" }, percent(share))]),
      [0.001, 0.01, 0.1, 1, 10, 100, 1000].map((ratio) => svg("text", { x: x(ratio), y: bottom + 18, "text-anchor": "middle" }, `${ratio}\u00d7`)),
      svg("path", { class: "line", stroke: "var(--ink)", d: `M${point(x(LEAST_RATIO), y(LEAST_RATIO))}L${point(x(1), y(1))}H${right}` }),
      svg("text", { x: x(0.03) - 10, y: y(0.03) - 6, "text-anchor": "end" }, "memory roof"),
      svg("text", { x: right, y: y(1) - 6, "text-anchor": "end" }, "compute roof"), dots));
  });
  return card;
}

function kernelsRooflineCard(kernels, hasOther) {
  const kindOf = (limiter) => `limited by ${LIMITERS[limiter]}`;
  const dots = kernels.filter((kernel) => kernel.limiter && isKnown(kernel.figures?.ridge_ratio)).map((kernel) => ({
    ratio: kernel.figures.ridge_ratio, roofShare: Math.max(kernel.figures.ridge_ratio, 1) * kernel.figures.dram_share,
    timeShare: kernel.time_share, kind: kindOf(kernel.limiter),
    text: `${kernel.name} at ${where(kernel.site)}: ${percent(kernel.time_share)} of the time, ` +
      `${kindOf(kernel.limiter)}, with its busiest unit at ${percent(kernel.roof_share)} of peak`,
  }));
  if (dots.length) return rooflineCard("roofline", "Roofline", dots, Object.keys(LIMITERS).map(kindOf));
  return !hasOther && absent("Roofline", "It needs hardware counters, which KERNALIN_MODE=counters records on NVIDIA's GPUs.");
}

function kernelsSection(kernels, hasRoofline) {
  if (!kernels.length) return absent("No kernels", "This file shows none on this GPU.");
  const columns = [
    { name: "Kernel", isText: true, value: (row) => row.name, show: (name, row) =>
      html("span.code", { title: row.signature }, name?.length > 70 ? `${name.slice(0, 69)}\u2026` : (name ?? "unnamed")) },
    { name: "Line", isText: true, value: (row) => where(row.site), show: (text) => html("span.code", { style: "white-space:nowrap" }, text) },
    { name: "Time", value: (row) => row.time_share, show: percent },
    { name: "Launches", value: (row) => row.runs, show: count },
    { name: "Each", value: (row) => row.mean_ns, show: time },
    { name: "Blocks", value: (row) => row.grid.reduce((a, b) => a * b) || null, show: count },
    { name: "Registers", value: (row) => row.registers, show: count },
    { name: "Occupancy limit", value: (row) => row.theoretical_occupancy, show: percent },
    { name: "Limiter", value: (row) => LIMITERS[row.limiter] },
    { name: "Of peak", value: (row) => row.roof_share, show: percent },
  ].filter((column, index) => index < 3 || kernels.some((row) => isKnown(column.value(row))));
  return [html("div.card", html("h3", "The heaviest kernels, by launch configuration and stack"), sortableTable("Kernels", columns, kernels, 2)), kernelsRooflineCard(kernels, hasRoofline)];
}
