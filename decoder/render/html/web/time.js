// Where the GPU's time went, and its counters over the run.

const PARTS = [
  ["compute", "computing", colour(0)], ["communication", "communication", colour(4)], ["copies", "copies", colour(5)],
  ["idle_launches", "idle: launching kernels", colour(1)], ["idle_syncs", "idle: CPU-GPU syncs", colour(3)],
  ["idle_allocator", "idle: driver allocations", colour(7)], ["idle_no_calls", "idle: other CPU work", colour(6)],
  ["idle_ranks", "idle: waiting for ranks", colour(8)], ["idle_unexplained", "idle: unexplained", "var(--rest)"],
];

/** `stepNs` is null where figures are not per step. */
function splitBar(allParts, stepNs) {
  const parts = allParts.filter(({ share }) => share >= 0.0005);
  return [html("div.split", parts.map(({ name, paint, share }) => html("div", { style: `flex:${1000 * share};background:${paint}`, title: name }))),
    html("div.legend", parts.map(({ name, paint, share }) =>
      html("span", swatch(paint), name, html("b", percent(share)), stepNs && html("span.soft", ` ${time(share * stepNs)}`))))];
}

function breakdownCard(summary, stepNs) {
  if (!isKnown(summary?.parts_ns.compute) || !summary.steady_ns) {
    return absent("The step", "Too little is known of the GPU's time. Evidence, below, says how to get it.");
  }
  const parts = PARTS.map(([key, name, paint]) => ({ name, paint, share: summary.parts_ns[key] / summary.steady_ns }));
  const what = stepNs ? `An average uninterrupted step of ${time(stepNs)}` : `${time(summary.steady_ns)} after warm-up`;
  return html("div.card", html("h3", `${what}, ${summary.basis === "timeline" ? "measured" : "estimated"}`),
    splitBar(parts, stepNs),
    summary.slow_steps.slice(0, 3).map((slow) => html("p.soft", `Step ${count(slow.step)} took ${time(slow.ns)}, with ${time(slow.extra_ns)} more in `,
      `"${PARTS.find(([key]) => key === slow.part)[1]}"`, slow.site && ` at ${where(slow.site)}`, ".")));
}

const spanOf = (process) => [process.window_start_ns ?? 0, process.window_end_ns ?? 1];

function timeSection(drawings, process, device) {
  const isWarmUp = device.time?.lists_are_warm_up;
  return [breakdownCard(device.time, drawings.step_ns), device.compute && computingCard(device.compute, drawings.step_ns),
    seriesCard("Step time, by the CPU's clock, without the phases that interrupt it", [[drawings.series?.step_ns, "per step"]], time, spanOf(process)),
    drawings.time_flame?.total > 0 && flameCard(`GPU time ${isWarmUp ? "with" : "after"} warm-up, by stack`, drawings.time_flame, time)];
}

function countersSection({ series = {} }, process) {
  const share = (value) => percent(value / 10000);
  const smActive = series.sm_active;
  const pulseSpan = smActive && [smActive.start_ns, smActive.start_ns + (smActive.points.at(-3) + 1) * smActive.bucket_ns];
  const cards = [
    seriesCard("Activity, sampled five times per second", [[series.gpu_utilization, "any kernel running"], [series.sm_activity, "SMs"],
      [series.tensor_activity, "Tensor Cores"], [series.dram_activity, "DRAM"]], share, spanOf(process)),
    seriesCard("Activity, each millisecond", [[smActive, "SMs"], [series.tensor_active, "Tensor Cores"],
      [series.dram_read, "DRAM reads"], [series.dram_write, "DRAM writes"]], share, pulseSpan ?? []),
    seriesCard("Clock", [[series.sm_mhz, "SMs"]], (mhz) => `${count(mhz)} MHz`, spanOf(process)),
    seriesCard("Power", [[series.milliwatts, "the whole GPU"]], (milliwatts) => `${count(milliwatts / 1000)} W`, spanOf(process)),
  ].filter(Boolean);
  return cards.length ? html("div.columns", { style: "gap:0 12px" }, cards) : absent("No samples", "This file has no counter samples.");
}
