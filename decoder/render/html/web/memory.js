// Memory over time. Each frame is the fullest moment of its stretch.

const LAYERS = [
  ["live", "live tensors", colour(0)], ["rounding", "rounding", colour(5)], ["pending", "pending frees", colour(4)],
  ["stranded", "reserved but unallocated", colour(1)], ["graph_pools", "free in graph pools", colour(7)],
  ["reusable", "reusable cache", "var(--idle)"], ["libraries", "other libraries", colour(2)],
];
const MEMORY_HEIGHT = 320;
const LEAST_FRAMES = 8;

function layersFrom(table, values) {
  return table.map(([key, name, paint]) => ({ name, paint, values: values[key] })).filter(({ values }) => values.some(Boolean));
}

function lineLayers(memory) {
  const lines = memory.charted.map((line, index) => ({ name: memory.lines[line.line], paint: colour(index), values: line.bytes }));
  const rest = memory.live.map((live, frame) =>
    Math.max(live + (memory.has_segments ? memory.libraries[frame] : 0) - sum(lines.map(({ values }) => values[frame])), 0));
  return highest(rest) > highest(memory.live) / 1000 ? [...lines, { name: "other lines", paint: "var(--rest)", values: rest }] : lines;
}

const STACKINGS = {
  "By use": (memory) => layersFrom(LAYERS, memory),
  "By role": (memory) => layersFrom(ROLES, memory.roles),
  "By line": lineLayers,
};

function drawMarks(plot, drawings, [from, to]) {
  let lastX = -Infinity;
  let labelledX = -Infinity;
  for (const [ns, number] of drawings.steps.filter(([ns]) => ns >= from && ns <= to)) {
    const x = plot.x(ns);
    if (x - lastX < 4) continue;
    const isLabelled = x - labelledX > 90 && x < plot.right - 60;
    [lastX, labelledX] = [x, isLabelled ? x : labelledX];
    plot.body.append(svg("line", { class: "step", x1: x, x2: x, y1: isLabelled ? 4 : 13, y2: MARGIN.top, stroke: "var(--soft)" }));
    if (isLabelled) plot.body.append(svg("text", { x: x + 4, y: 11 }, `step ${count(number)}`));
  }
  drawings.refusals.forEach(([ns, size], index) => {
    const x = Math.min(plot.x(ns), plot.right - 1);
    if (ns < from || ns > to) return;
    plot.body.append(svg("line", { class: "oom", x1: x, x2: x, y1: MARGIN.top, y2: plot.bottom, stroke: "var(--critical)", "stroke-width": 2 }));
    if (index === drawings.refusals.length - 1) {
      plot.body.append(svg("text", { x: x + (x > 300 ? -6 : 6), y: MARGIN.top + 14, "text-anchor": x > 300 ? "end" : "start",
        style: "fill:var(--critical);font-weight:700;paint-order:stroke;stroke:var(--card);stroke-width:3" },
      `out of memory, trying to allocate ${bytes(size)}`));
    }
  });
}

class MemoryChart {
  constructor(drawings, onPick) {
    this.drawings = drawings;
    this.memory = drawings.memory;
    this.onPick = onPick;
    this.frames = this.memory.ns.length;
    this.peak = this.peakIn(0, this.frames);
    this.first = 0;
    this.last = this.frames - 1;
    this.layersOf = STACKINGS["By use"];
    this.hiddenCurves = new Set(this.memory.curves.filter((curve, index) => index || curve.peak > highest(this.memory.reserved)));
    this.element = svg("svg", { class: "plot picks", height: MEMORY_HEIGHT, tabindex: 0, role: "slider", "aria-label": "The moment shown",
      "aria-valuemin": 0, "aria-valuemax": this.frames - 1, onkeydown: (event) => this.key(event) });
    this.legend = html("div.legend");
    this.hint = html("p.soft");
    this.card = html("div.card", this.controls(), this.element, this.legend, this.hint);
    this.followPointer();
    this.redraw = whenSized(this.card, () => this.draw());
    followWindow(this.card, (bounds) => this.showWindow(bounds));
    this.pick(this.peak);
  }

  /** The moment moves to the window's own peak. */
  showWindow(bounds) {
    const [from, to] = bounds?.map((ns) => (ns - this.memory.start_ns) / this.memory.frame_ns) ?? [0, this.frames];
    const first = clamp(Math.floor(from), 0, this.frames - 1);
    const end = clamp(Math.ceil(to), first + 1, this.frames);
    this.show(first, end - first);
    this.pick(this.peakIn(first, end));
  }

  peakIn(first, end) {
    const totals = this.memory.live.slice(first, end).map((live, frame) => live + this.memory.libraries[first + frame]);
    return first + Math.max(totals.lastIndexOf(highest(totals)), 0);
  }

  controls() {
    const stackings = Object.entries(STACKINGS).map(([name, layersOf], index) => html("button", { "aria-pressed": String(!index), onclick: () => {
      this.layersOf = layersOf;
      stackings.forEach((button, other) => button.setAttribute("aria-pressed", other === index));
      this.redraw();
    } }, name));
    return html("div.bar", html("h3", "Memory over time"), stackings,
      html("button", { onclick: () => this.zoom(0.5) }, "Zoom in"), html("button", { onclick: () => this.zoom(2) }, "Zoom out"),
      html("button", { onclick: () => this.pick(this.peak) }, "Go to the peak"));
  }

  edge(frame) {
    return this.memory.start_ns + frame * this.memory.frame_ns;
  }

  frameAt(event) {
    const ns = this.plot.nsAt(event.clientX - this.element.getBoundingClientRect().left);
    return clamp(Math.floor((ns - this.memory.start_ns) / this.memory.frame_ns), this.first, this.last);
  }

  show(first, length) {
    length = clamp(Math.round(length), Math.min(LEAST_FRAMES, this.frames), this.frames);
    this.first = clamp(Math.round(first), 0, this.frames - length);
    this.last = this.first + length - 1;
    this.redraw();
  }

  zoom(factor) {
    const length = (this.last - this.first + 1) * factor;
    this.show(this.picked - length / 2, length);
  }

  pick(frame) {
    this.picked = clamp(frame, 0, this.frames - 1);
    this.element.setAttribute("aria-valuenow", this.picked);
    this.element.setAttribute("aria-valuetext", `${clock(this.memory.ns[this.picked])}, ${bytes(this.memory.live[this.picked])} live`);
    if (this.picked < this.first || this.picked > this.last) this.zoom(1);
    else this.redraw();
    this.onPick(this.edge(this.picked));
  }

  key(event) {
    const stride = event.shiftKey ? Math.ceil((this.last - this.first) / 20) : 1;
    runKey(event, {
      ArrowLeft: () => this.pick(this.picked - stride), ArrowRight: () => this.pick(this.picked + stride),
      Home: () => this.pick(0), End: () => this.pick(this.frames), p: () => this.pick(this.peak),
      "+": () => this.zoom(0.5), "=": () => this.zoom(0.5), "-": () => this.zoom(2), 0: () => this.show(0, this.frames),
    });
  }

  followPointer() {
    let down = null;
    fill(this.element, {
      onpointerdown: (event) => {
        if (!this.plot) return;
        down = { frame: this.frameAt(event), x: event.clientX };
        this.element.setPointerCapture(event.pointerId);
      },
      onpointermove: (event) => {
        if (!this.plot) return; // the pointer was there before the first drawing
        const frame = this.frameAt(event);
        const [from, to] = [Math.min(frame, down?.frame ?? frame), Math.max(frame, down?.frame ?? frame) + 1].map((each) => this.plot.x(this.edge(each)));
        fill(this.band, { x: from, width: Math.max(to - from, 1) }, []);
        this.describe(frame);
      },
      onpointerleave: () => this.describe(this.picked),
      onpointerup: (event) => {
        if (!this.plot) return;
        const [frame, start] = [this.frameAt(event), down];
        down = null;
        if (start && Math.abs(event.clientX - start.x) > 6) this.show(Math.min(frame, start.frame), Math.abs(frame - start.frame) + 1);
        else this.pick(frame);
      },
      ondblclick: () => this.show(0, this.frames),
    }, []);
  }

  describe(frame) {
    this.figures.forEach(([element, values]) => (element.textContent = bytes(values[frame])));
    this.moment.textContent = `At ${clock(this.memory.ns[frame], this.memory.frame_ns)}:`;
  }

  drawLegend(layers, strokes) {
    this.figures = [];
    const figure = (values) => this.figures[this.figures.push([html("b"), values]) - 1][0];
    const toggle = (curve) => html("input", { type: "checkbox", checked: this.hiddenCurves.has(curve) ? null : "", onchange: () => {
      if (!this.hiddenCurves.delete(curve)) this.hiddenCurves.add(curve);
      this.draw(true);
    } });
    this.moment = html("span.soft");
    this.legend.replaceChildren(this.moment,
      ...layers.map(({ name, paint, values }) => html("span", swatch(paint), name, figure(values))),
      ...strokes.map(({ name, paint, values, curve }) => html("label", curve && toggle(curve), swatch(paint, true), name, figure(values))));
  }

  draw(keepsLegend) {
    const { memory, first, last } = this;
    const layers = this.layersOf(memory);
    const strokes = [{ name: "most reserved", paint: "var(--ink)", values: memory.reserved },
      ...memory.curves.map((curve, index) => ({ curve, paint: colour([3, 4, 8][index]), values: curve.reserved,
        name: `with ${curve.conf} (${curve.fails ? "runs out of memory" : `peak ${bytes(curve.peak)}`})` }))].filter(({ values }) => values.some(Boolean));
    const shown = strokes.filter(({ curve }) => !this.hiddenCurves.has(curve));
    let floor = memory.ns.map(() => 0);
    const tops = layers.map(({ values }) => (floor = floor.map((below, frame) => below + values[frame])));
    const most = highest([floor, ...shown.map(({ values }) => values)].map((values) => highest(values.slice(first, last + 1))));
    const span = [this.edge(first), this.edge(last + 1)];
    const plot = (this.plot = timePlot({ width: this.element.clientWidth, height: MEMORY_HEIGHT, from: span[0], to: span[1], most, unit: bytes }));
    const corners = (level) => stairs(first, last, (frame) => plot.x(this.edge(frame)), level);
    // Each layer is painted down to the axis, from the top one on. Its outline shows a peak of one frame.
    tops.forEach((top, index) => plot.body.prepend(svg("path", { class: "layer", fill: layers[index].paint, stroke: layers[index].paint, "stroke-width": 0.7,
      d: `${strokeOf(corners((frame) => plot.y(top[frame])))}V${plot.bottom}H${plot.x(span[0])}Z` })));
    for (const { paint, values, curve } of shown) {
      plot.body.append(svg("path", { class: curve ? "line curve" : "line", stroke: paint, "stroke-dasharray": curve ? "6 3" : null,
        d: strokeOf(corners((frame) => (isKnown(values[frame]) ? plot.y(values[frame]) : NaN))) }));
    }
    drawMarks(plot, this.drawings, span);
    const x = plot.x(this.edge(this.picked + 0.5));
    this.band = svg("rect", { y: MARGIN.top, height: plot.bottom - MARGIN.top, fill: "var(--link)", opacity: 0.25 });
    plot.body.append(this.band, svg("line", { x1: x, x2: x, y1: MARGIN.top, y2: plot.bottom, stroke: "var(--ink)", "stroke-dasharray": "2 2" }));
    this.element.replaceChildren(...plot.parts);
    if (!keepsLegend) this.drawLegend(layers, strokes);
    this.describe(this.picked);
    this.hint.replaceChildren(`Each point of the chart is the fullest moment in ${time(memory.frame_ns)}. `,
      ...(last - first + 1 < this.frames ? ["For more detail: ", html("code", `kernalin report --html zoom.html${data.paths} ${windowOptions(span)}`)]
        : ["Click to pick a moment, and drag to zoom; or use the arrow keys, +, - and 0."]),
      memory.live.every(isKnown) ? "" : " Where nothing is drawn, events are missing.");
  }
}

function memorySection(drawings, process, device) {
  const memory = drawings.memory;
  const flame = drawings.memory_flame?.total > 0 && flameCard("Memory at the peak, by stack", drawings.memory_flame, bytes);
  if (!memory || ![...memory.live, ...memory.libraries].some(Boolean)) {
    return [absent("Memory over time", process.source === "profile"
      ? "A profile does not show whose memory it is. A memory snapshot does, and on NVIDIA's GPUs so does kernalin run." : "The trace shows no memory on this GPU."), flame];
  }
  const paints = new Map(memory.charted.map((line, index) => [line.line, colour(index)]));
  const map = memory.has_segments && memory.maps.extras.length > 0 && segmentMap(memory, (line) => paints.get(line) ?? "var(--rest)");
  const chart = new MemoryChart(drawings, (ns) => map && map.show(ns));
  const sources = memory.charted.filter((line) => line.source?.lines.length);
  return [chart.card, tensorCards(device.ledger), map?.card, flame,
    sources.length > 0 && html("details.card", html("summary", "The source of the lines that hold most"),
      sources.map((line) => [html("p.code", swatch(paints.get(line.line)), memory.lines[line.line]), excerpt(line.source)]))];
}
