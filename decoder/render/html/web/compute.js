// What the GPU's computing is for, and how far it is from the GPU's peaks.

const COMPUTE_PARTS = [
  ["products", "matmuls and convolutions"], ["attention", "attention"], ["elementwise", "elementwise and reductions"],
  ["conversions", "casts and copies"], ["optimizer", "optimizer"], ["recomputation", "recomputation"], ["other", "other kernels"],
];

/** Near where work with no counted FLOPs is drawn. Each kind is moved a little, so that it can be seen. */
const NOMINAL_RATIO = 0.003;

const teraflops = (flops) => `${Number((flops / 1e12).toPrecision(3)).toLocaleString("en-US")} TFLOP`;
const partName = (key) => COMPUTE_PARTS.find(([part]) => part === key)[1];

function flopsSentence(compute) {
  if (compute.why_no_flops) return `FLOPs are unknown: ${compute.why_no_flops}.`;
  return [`${compute.flops_are_lower_bound ? "At least " : ""}${teraflops(compute.flops_per_second)}/s`,
    isKnown(compute.mfu) && `MFU ${percent(compute.mfu)} of the ${compute.peak_precision} peak of ${teraflops(compute.peak_flops_per_second)}/s`,
    compute.recomputed_flops_per_step > 0 && `${teraflops(compute.recomputed_flops_per_step)} more per step are recomputed`,
  ].filter(Boolean).join("; ").concat(".");
}

function computingCard(compute, stepNs) {
  const parts = COMPUTE_PARTS.map(([key, name], index) => ({ name, paint: key === "other" ? "var(--rest)" : colour(index), share: compute.shares[key] }));
  return html("div.card", { id: "computing" }, html("h3", "Computing by kind, as shares of the time"), splitBar(parts, stepNs), html("p.soft", flopsSentence(compute)));
}

function linesRooflineCards(compute) {
  if (!compute?.lines.length) return null;
  const peakOf = (line) => (line.bound === "compute" ? "FLOP/s" : "bandwidth");
  const dots = compute.lines.map((line) => ({
    ratio: line.ridge_ratio || NOMINAL_RATIO * 1.5 ** COMPUTE_PARTS.findIndex(([part]) => part === line.part), roofShare: line.roof_share, timeShare: line.time_share, kind: partName(line.part),
    text: `${partName(line.part)} at ${where(line.site)}: ${percent(line.time_share)} of the time, at ${percent(line.roof_share)} of the peak ${peakOf(line)}`,
  }));
  const columns = [
    { name: "Line", isText: true, value: (row) => where(row.site), show: (text, row) =>
      html("span.code", text, row.site?.inside && html("span.soft", ` in ${where(row.site.inside)}`)) },
    { name: "Kind", isText: true, value: (row) => partName(row.part) },
    { name: "Time", value: (row) => row.time_share, show: percent },
    { name: "Heaviest operator", isText: true, value: (row) => row.operator, show: (name, row) => html("span.code", { title: row.inputs, style: "white-space:nowrap" }, name?.replace("aten::", "")) },
    { name: "TFLOP/s", value: (row) => row.flops_per_second / 1e12 || null, show: count },
    { name: "GB/s", value: (row) => Math.round(row.bytes_per_second / 1e9), show: count },
    { name: "Bound by", value: peakOf },
    { name: "Of peak", value: (row) => row.roof_share, show: percent },
  ];
  return [html("div.card", html("h3", "The heaviest lines, by their operators' shapes"), sortableTable("Lines", columns, compute.lines, 2)),
    rooflineCard("lines-roofline", "The lines on the roofline, with those that have no counted FLOPs near 0.01\u00d7", dots, COMPUTE_PARTS.map(([, name]) => name))];
}
