// The segment map at one moment: which blocks lie in which segments, and whose they are.

const EXTRA_NUMBERS = 7;
const [BLOCK, , PRIVATE_SEGMENT] = [0, 1, 2];
const ROW_HEIGHT = 15;

/** In address order. Each page of an expandable range is one. */
function segmentsAt(maps, map) {
  const segments = [];
  const blocks = [];
  for (let at = 0, address = 0; at < maps.extras.length; at += EXTRA_NUMBERS) {
    address += maps.extras[at] * maps.unit;
    if (map < maps.extras[at + 4] || map >= maps.extras[at + 6]) continue;
    const [, units, kind, line, , freed] = maps.extras.slice(at, at + EXTRA_NUMBERS);
    const piece = { address, bytes: units * maps.unit, line };
    if (kind === BLOCK) blocks.push({ ...piece, isPending: map >= freed });
    else segments.push({ ...piece, isPrivate: kind === PRIVATE_SEGMENT, used: 0, blocks: [] });
  }
  let first = 0;
  for (const block of blocks) {
    while (first < segments.length && segments[first].address + segments[first].bytes <= block.address) first++;
    for (let index = first; segments[index]?.address < block.address + block.bytes; index++) {
      const segment = segments[index];
      const from = Math.max(block.address, segment.address);
      const size = Math.min(block.address + block.bytes, segment.address + segment.bytes) - from;
      segment.blocks.push({ block, offset: from - segment.address, bytes: size });
      segment.used += size;
    }
  }
  return segments;
}

/** A segment's free bytes are shared equally among the lines that have a block in it. */
function ownersOf(segments) {
  const owners = new Map();
  for (const segment of segments) {
    const lines = new Set(segment.blocks.map(({ block }) => block.line));
    for (const line of lines) {
      if (!owners.has(line)) owners.set(line, { line, bytes: 0, blocks: new Set(), segments: 0, kept: 0 });
      owners.get(line).segments++;
      owners.get(line).kept += segment.isPrivate ? 0 : (segment.bytes - segment.used) / lines.size;
    }
    for (const { block, bytes } of segment.blocks) {
      owners.get(block.line).bytes += bytes;
      owners.get(block.line).blocks.add(block);
    }
  }
  return [...owners.values()];
}

/** Segments run on like words, at one scale, and each is wide enough to be seen. */
function layOut(segments, width) {
  const rows = clamp(Math.ceil(Math.sqrt(segments.length) / 1.5), 2, 16);
  const scale = (rows * width * 0.85) / sum(segments.map((segment) => segment.bytes));
  const boxes = [];
  let offset = 0;
  for (const segment of segments) {
    const length = Math.max(segment.bytes * scale, 3);
    const add = (from, size, part) => {
      let [start, left] = [offset + (from / segment.bytes) * length, Math.max((size / segment.bytes) * length, 1)];
      while (left > 0.01) {
        const x = start % width;
        const piece = Math.max(Math.min(left, width - x), 0.02);
        boxes.push({ x, row: Math.floor(start / width), width: piece, segment, part });
        [start, left] = [start + piece, left - piece];
      }
    };
    add(0, segment.bytes, null);
    segment.blocks.forEach((part) => add(part.offset, part.bytes, part));
    offset += length + 2;
  }
  return { boxes, rows: Math.ceil(offset / width) };
}

function segmentMap(memory, paintOf) {
  const maps = memory.maps;
  const [title, readout, table] = [html("h3"), html("p.soft.readout"), html("div")];
  const canvas = html("canvas", { role: "img", "aria-label": "The segments, and the blocks in them. The table below has the same." });
  const legend = html("div.legend", html("span", swatch(colour(0)), "a block, coloured by its line"),
    html("span", swatch("var(--mark)"), "unallocated, in a segment that still holds tensors"), html("span", swatch("var(--idle)"), "a wholly free segment"),
    maps.least_bytes > 0 && html("span.soft", `Blocks under ${bytes(maps.least_bytes)} are left out, as there are too many.`));
  const card = html("div.card", { id: "segments" }, title, canvas, legend, readout, table);
  let [segments, boxes] = [[], []];

  const draw = whenSized(card, () => {
    const width = canvas.clientWidth;
    const layout = layOut(segments, width);
    const style = getComputedStyle(card);
    const resolved = new Map();
    const resolve = (paint) => resolved.get(paint) ?? resolved.set(paint, style.getPropertyValue(paint.slice(4, -1))).get(paint);
    boxes = layout.boxes;
    canvas.style.height = `${layout.rows * (ROW_HEIGHT + 3)}px`;
    [canvas.width, canvas.height] = [width * devicePixelRatio, layout.rows * (ROW_HEIGHT + 3) * devicePixelRatio];
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    for (const { x, row, width, segment, part } of boxes) {
      pen.globalAlpha = part?.block.isPending ? 0.4 : 1;
      pen.fillStyle = resolve(part ? paintOf(part.block.line) : segment.used ? "var(--mark)" : "var(--idle)");
      pen.fillRect(x, row * (ROW_HEIGHT + 3), part && width > 4 ? width - 0.5 : width, ROW_HEIGHT);
    }
  });

  canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
    const row = Math.floor(offsetY / (ROW_HEIGHT + 3));
    const box = boxes.findLast((each) => each.row === row && offsetX >= each.x - 0.5 && offsetX <= each.x + each.width + 0.5);
    const block = box?.part?.block;
    readout.textContent = !box ? "" :
      (block ? `${bytes(block.bytes)} from ${memory.lines[block.line]}${block.isPending ? ", freed but waiting on a stream" : ""}, in a` : "A") +
      `${box.segment.isPrivate ? " private" : ""} segment of ${bytes(box.segment.bytes)} with ${bytes(box.segment.bytes - box.segment.used)} free`;
  });

  function show(ns) {
    const map = clamp(Math.floor((ns - memory.start_ns) / maps.frame_ns), 0, maps.ns.length - 1);
    segments = isKnown(maps.live[map]) ? segmentsAt(maps, map) : [];
    const reserved = sum(segments.map((segment) => segment.bytes));
    const nearest = maps.frame_ns > memory.frame_ns ? `, the fullest moment within ${time(maps.frame_ns)}` : "";
    title.textContent = `The ${count(segments.length)} segment${segments.length === 1 ? "" : "s"} at ${clock(maps.ns[map], memory.frame_ns)}${nearest}: ` +
      `${bytes(reserved)}, of which ${bytes(reserved - sum(segments.map((segment) => segment.used)))} is free`;
    table.replaceChildren(sortableTable("Lines that hold the blocks", [
      { name: "Line", isText: true, value: (row) => memory.lines[row.line], show: (name, row) => [swatch(paintOf(row.line)), html("span.code", name)] },
      { name: "Holds", value: (row) => row.bytes, show: bytes },
      { name: "Blocks", value: (row) => row.blocks.size, show: count },
      { name: "Segments", value: (row) => row.segments, show: count },
      { name: "Keeps from being released", value: (row) => row.kept, show: bytes },
    ], ownersOf(segments), 1));
    draw();
  }
  return { card, show };
}
