// The live tensors at one moment: by module, as a tree, and the largest.

const ROLES = [
  ["parameters", "parameters", colour(0)], ["gradients", "gradients", colour(3)], ["optimizer", "optimizer state", colour(4)],
  ["activations", "activations", colour(2)], ["temporaries", "temporaries", colour(1)], ["other", "other tensors", "var(--rest)"],
];
const MOMENTS = { peak: "at the peak", oom: "at the failure", end: "at the end", step: "at the step given", time: "at the time given" };
const OPEN_SHARE = 0.25;

function roleBar(roles, whole) {
  return html("span.roles", ROLES.map(([key, name, paint]) => roles[`${key}_bytes`] > 0 &&
    html("span", { style: `width:${100 * roles[`${key}_bytes`] / whole}%;background:${paint}`, title: `${name} ${bytes(roles[`${key}_bytes`])}` })));
}

/** Each module is listed before those within it. */
function moduleTree(ledger) {
  const root = { children: [] };
  const path = [root];
  for (const module of ledger.modules) path[module.depth].children.push((path[module.depth + 1] = { ...module, children: [] }));
  const outside = Object.fromEntries(Object.entries(ledger.roles).map(([key, all]) => [key, all - sum(root.children.map((model) => model.roles[key]))]));
  const rest = { name: "outside any module", depth: 1, roles: outside, live_bytes: sum(Object.values(outside)), children: [] };

  function draw(module) {
    const kind = module.depth > 0 && [module.class, module.repeats > 1 && `\u00d7 ${count(module.repeats)}`].filter(Boolean).join(" ");
    const row = [html("span.name", html("span.code", module.depth ? module.name : module.model), kind && html("span.soft", ` ${kind}`)),
      html("span.number", bytes(module.live_bytes)), roleBar(module.roles, ledger.live_bytes)];
    if (!module.children.length) return html("div.module", row);
    return html("details", { open: module.live_bytes >= OPEN_SHARE * ledger.live_bytes ? "" : null },
      html("summary.module", row), module.children.map(draw));
  }

  return html("div.scrolls.modules", [...root.children, rest].filter((module) => module.live_bytes > 0).map(draw));
}

function largestTensors(tensors) {
  const columns = [
    { name: "Line", isText: true, value: (row) => where(row.site) },
    { name: "Module", isText: true, value: (row) => row.module || null },
    { name: "Role", isText: true, value: (row) => ROLES.find(([key]) => key === row.role)[1] },
    { name: "Type and shape", isText: true, value: (row) => row.shape && `${row.dtype} [${row.shape.join(", ")}]` },
    { name: "Count", value: (row) => row.count, show: count },
    { name: "Each", value: (row) => row.bytes, show: bytes },
  ];
  return sortableTable("The largest tensors", columns, tensors, columns.length - 1);
}

function tensorCards(ledger) {
  if (!ledger?.live_bytes) return [];
  const when = MOMENTS[ledger.moment];
  const legend = html("div.legend", ROLES.map(([key, name, paint]) => html("span", swatch(paint), name, html("b", bytes(ledger.roles[`${key}_bytes`])))));
  return [
    html("div.card", html("h3", `Tensors ${when}, by role${ledger.modules ? " and module" : ""}`),
      ledger.modules ? moduleTree(ledger) : roleBar(ledger.roles, ledger.live_bytes), legend,
      ledger.roles_evidence !== "measured" && html("p.soft", "These roles come from stacks and lifetimes, since the file does not record them.")),
    html("div.card", html("h3", `The largest tensors ${when}`), largestTensors(ledger.largest_tensors))];
}
