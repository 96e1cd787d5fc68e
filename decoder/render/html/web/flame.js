// A flame graph, with its root at the top. Frames of libraries are folded away unless asked for.

const [LIBRARY_FRAME, USERS_FRAME] = [0, 1];
const FLAME_ROW = 22;

/** Callers come before their callees. Frames that read the same under one caller are merged. */
function flameTree(flame, showsAll) {
  const root = { name: "all", amount: flame.total, kind: LIBRARY_FRAME, children: new Map() };
  const byKey = new Map([[0, root]]);
  for (const [key, caller, amount, name, place, kind] of flame.nodes) {
    const parent = byKey.get(caller) ?? root;
    if (kind === LIBRARY_FRAME && !showsAll) {
      byKey.set(key, parent);
      continue;
    }
    const label = place ? `${name} ${place}` : name;
    if (!parent.children.has(label)) parent.children.set(label, { name: label, amount: 0, kind, parent, children: new Map() });
    byKey.set(key, parent.children.get(label));
    byKey.get(key).amount += amount;
  }
  return root;
}

function flameCard(title, flame, unit) {
  const hasUsers = flame.nodes.some((node) => node[5] === USERS_FRAME);
  const [graph, readout] = [html("div.flame"), html("p.soft.readout")];
  const toggle = html("input", { type: "checkbox", checked: hasUsers ? null : "", onchange: () => draw(flameTree(flame, toggle.checked)) });
  const describe = (node) => `${node.name}: ${unit(node.amount)}, ${percent(node.amount / flame.total)}`;

  // Only one frame is a stop for the tab key. The arrows move from it.
  function move(event, node) {
    const row = [...graph.children].filter((button) => button.style.top === node.button.style.top);
    const target = { ArrowUp: node.parent?.button, ArrowDown: [...node.children.values()].sort((a, b) => b.amount - a.amount)[0]?.button,
      ArrowLeft: row[row.indexOf(node.button) - 1], ArrowRight: row[row.indexOf(node.button) + 1] }[event.key];
    if (event.key.startsWith("Arrow")) event.preventDefault();
    if (target?.isConnected) target.focus();
  }

  function draw(focus, takesFocus) {
    const buttons = [];
    let rows = 0;
    const add = (node, depth, left, width) => {
      rows = Math.max(rows, depth + 1);
      const tell = () => (readout.textContent = describe(node));
      buttons.push((node.button = html(width < 0.025 ? "button.narrow" : "button", {
        style: `top:${depth * FLAME_ROW}px;left:${100 * left}%;width:${100 * width}%;background:var(--frame-${node.kind})`,
        tabindex: node === focus ? 0 : -1, "aria-label": describe(node), onpointerenter: tell, onfocus: tell,
        onclick: () => draw(node, true), onkeydown: (event) => move(event, node) }, `${node.name} (${unit(node.amount)})`)));
    };
    const descend = (node, depth, left) => {
      add(node, depth, left, node.amount / focus.amount);
      for (const child of [...node.children.values()].sort((a, b) => b.amount - a.amount)) {
        if (child.amount >= focus.amount / 1000) descend(child, depth + 1, left);
        left += child.amount / focus.amount;
      }
    };
    const callers = [];
    for (let node = focus.parent; node; node = node.parent) callers.unshift(node);
    callers.forEach((node, depth) => add(node, depth, 0, 1));
    descend(focus, callers.length, 0);
    graph.style.height = `${rows * FLAME_ROW}px`;
    graph.replaceChildren(...buttons);
    readout.textContent = "Click a frame, or use the arrow keys and Enter, to zoom in on it.";
    if (takesFocus) focus.button.focus({ preventScroll: true });
  }

  draw(flameTree(flame, toggle.checked));
  return html("div.card", html("div.bar", html("h3", title), html("label.soft", toggle, " libraries' frames")),
    html("div.scrolls", graph), readout);
}
