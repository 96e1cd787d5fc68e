// The verdict, the findings, the ranks, and what the evidence is.

function verdictCard() {
  const severity = data.findings[0]?.finding.severity;
  const isCalm = !severity || severity === "info";
  const tone = isCalm ? (data.is_hindered || data.ended_badly ? "info" : "good") : severity;
  const description = data.process_count > 1 ? `${count(data.process_count)} processes.` : data.views[0].description;
  return html(`div.card.${tone}`, html("span.badge", isCalm ? (data.ended_badly ? "Stopped" : "No warning") : severity),
    html("h1", data.verdict), html("p.soft", description));
}

function exhibitTables(entry) {
  const rows = entry.rows.map(([label, value, remark]) =>
    html("tr", html("td", label), html("td.number", value), html("td.soft", remark)));
  return rows.length ? html("div", entry.caption && html("h3", entry.caption), html("table", html("tbody", rows))) : null;
}

function blame(entry) {
  const site = entry.finding.site;
  const culprits = entry.culprits.map(([place, summary]) => html("tr", html("td", html("span.code", place), html("br"), html("span.soft", summary))));
  return html("div",
    culprits.length > 0 && [html("h3", entry.culprit_caption), html("table", html("tbody", culprits))],
    entry.remark && html("p.soft", entry.remark),
    site?.line && html("p.soft.code", `${site.file}:${site.line}`, site.function && ` in ${site.function}`),
    excerpt(entry.source));
}

function findingCard(entry, index, show) {
  const { severity, rule, evidence, title, advice, wont_help, process, device } = entry.finding;
  const hasView = entry.area === "ranks" || data.views.some((view) => view.index === process);
  const isVerdict = index === 0 && severity !== "info";
  return html(`details.card.${severity}`, { open: severity !== "info" && index < 3 ? "" : null, "data-rule": rule },
    html("summary", html("span.badge", `${index + 1}. ${rule}`), html("span.soft", ` ${severity}, ${evidence}`),
      !isVerdict && html("p.title", entry.prefix + title)),
    html("p.advice", html("b", "Do this: "), advice, wont_help && html("span.soft", html("br"), `Won't help: ${wont_help}`)),
    html("div.columns", exhibitTables(entry), blame(entry)),
    hasView && html("p", html("a", { href: `#${entry.area}`, onclick: () => show(process, device) },
      `See the evidence under ${entry.area[0].toUpperCase()}${entry.area.slice(1)}`)));
}

function findingsSection(show) {
  const hidden = data.finding_count - data.findings.length;
  const silenced = data.silenced && html("p.soft", { id: "silenced" }, `Silenced ${data.silenced}`);
  if (!data.findings.length) return [silenced || html("p.soft", "No rule found anything. Evidence, below, says what was checked.")];
  return [data.findings.map((entry, index) => findingCard(entry, index, show)), silenced,
    hidden > 0 && html("p.soft", `${hidden} more are in kernalin report --all.`)];
}

function ranksSection() {
  const columns = [
    { name: "Process", isText: true, value: (row) => row.order, show: (_, row) => row.label },
    { name: "Host", isText: true, value: (row) => row.host },
    { name: "Ended", isText: true, value: (row) => row.ended },
    { name: "Last step", value: (row) => row.last_step, show: count },
    { name: "Median step", value: (row) => row.step_ns, show: time },
    { name: "GPU busy", value: (row) => row.busy, show: percent },
    { name: "Peak reserved", value: (row) => row.peak, show: bytes },
  ];
  return html("div.card", data.missing && html("p", `No readable trace of ${data.missing}.`),
    sortableTable("Processes", columns, data.processes, 0),
    html("p.soft", `The charts below are of ${data.views.length} of them. For another, give its file to kernalin report --html.`));
}

function overview(process, device) {
  const steps = process.steps;
  const basis = device.time?.basis === "timeline" ? "measured" : "estimated";
  return html("div.tiles",
    isKnown(steps.median_ns) && tile("Median step", time(steps.median_ns), `p95 ${time(steps.p95_ns)}, ${count(steps.count)} steps`),
    isKnown(steps.mean_ns) && tile("Mean step", time(steps.mean_ns), "with stalls and interruptions"),
    isKnown(device.gpu_busy_share) && tile("GPU busy", percent(device.gpu_busy_share), basis),
    isKnown(device.compute?.mfu) &&
      tile("MFU", percent(device.compute.mfu), `${device.compute.flops_are_lower_bound ? "at least " : ""}${teraflops(device.compute.flops_per_second)}/s`),
    isKnown(device.peak_reserved_bytes) &&
      tile("Peak reserved", bytes(device.peak_reserved_bytes), device.total_bytes && `of ${bytes(device.total_bytes)}`),
    process.whole_run.peak_reserved_bytes > device.peak_reserved_bytes && process.whole_run.device === device.index &&
      tile("Whole run's peak", bytes(process.whole_run.peak_reserved_bytes), "reserved, before these charts begin"),
    isKnown(device.peak_requested_bytes) && tile("Peak in use", bytes(device.peak_requested_bytes), "as requested"),
    process.tracing &&
      tile("Recording cost", percent(process.tracing.cost_share), `of the time${process.counts.activities ? ", not counting CUPTI" : ""}`));
}

function scorecardSection(scores) {
  return html("div.tiles.small", scores.map((score) => html(`div.card.${score.status}`,
    html("span.badge", score.status), html("b", score.label), html("span.soft", score.text ?? score.reason))));
}

function evidenceSection(view) {
  const groups = new Map();
  for (const { rule, status, reason } of data.checks) {
    const key = `${status} ${reason}`;
    groups.set(key, { status, reason, rules: [...(groups.get(key)?.rules ?? []), rule] });
  }
  const { path, python, pytorch, cuda_driver, allocator_settings, notes } = view.process;
  const versions = [["Python", python], ["PyTorch", pytorch], ["CUDA driver", cuda_driver], ["allocator settings", allocator_settings]];
  return html("div.card", html("p", view.description), html("p.soft.code", path),
    html("p.soft", versions.filter(([, value]) => value).map((pair) => pair.join(" ")).join(", ")),
    [...view.whole_run, ...notes].map((note) => html("p", note)),
    data.unread.map((file) => html("p", `Left out: ${file.path} ${file.error}.`)),
    html("table", html("tbody", [...groups.values()].map(({ status, reason, rules }) => html(`tr.${status}`,
      html("td.badge", { style: "white-space:nowrap" }, status), html("td", rules.join(", ")), html("td.soft", reason))))));
}
