// Draws the data that page.cc writes. Names from the model only ever become text nodes.
"use strict";

const plan = JSON.parse(document.getElementById("data").textContent);
const PHASES = ["forward", "backward", "update"];
const MOST_ROWS = 400;
const MOST_DEVICES = 2048;
const deviceCount = plan.mesh.shape.reduce((a, b) => a * b, 1);
const axisNames = plan.mesh.axes ?? plan.mesh.shape.map((_, axis) => `axis ${axis}`);

const $ = (id) => document.getElementById(id);
const total = (items, key) => items.reduce((sum, item) => sum + (key ? item[key] : item), 0);
const counted = (count, thing) => `${count.toLocaleString("en")} ${thing}${count === 1 ? "" : "s"}`;
const rounded = (value) => Number(value.toPrecision(4));
const tint = (name) => ({ style: `--color: var(--${name})` });

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(Boolean));
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS($("memory").namespaceURI, tag), attributes, children);
const code = (text) => html("code", {}, text);
const key = (name, text = name) => html("span", { class: "key", ...tint(name) }, text);
const number = (tag, ...children) => html(tag, { class: "number" }, ...children);

function bytesText(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let unit = 0;
  for (; bytes >= 1024 && unit + 1 < units.length; ++unit) bytes /= 1024;
  return `${rounded(bytes)} ${units[unit]}`;
}

function secondsText(seconds) {
  if (seconds >= 1) return `${rounded(seconds)} s`;
  return seconds >= 1e-3 ? `${rounded(seconds * 1e3)} ms` : `${rounded(seconds * 1e6)} µs`;
}

const meshText = (mesh) =>
  mesh.shape.map((size, axis) => (mesh.axes ? `${mesh.axes[axis]}=${size}` : size)).join(" × ") || "1";

// Bars for [name, value] pairs, of which `whole` fills the width.
const bars = (parts, whole) =>
  parts.filter(([, value]) => value > 0).map(([name, value]) =>
    html("span", { style: `${tint(name).style}; width: ${(100 * value) / whole}%` }));

function drawHeader() {
  document.title = `${plan.title}: sharding plan`;
  $("title").textContent = plan.title;
  const trains = plan.memory.some(([, phase]) => phase === "backward");
  $("subtitle").textContent = `A ${trains ? "training step" : "forward pass"} of ` +
    `${counted(plan.ops, "op")} on ${counted(deviceCount, "device")}, as the mesh ${meshText(plan.mesh)}`;
  const card = (label, value, detail) =>
    html("div", {}, html("small", {}, label), html("b", {}, value), html("small", {}, detail));
  $("totals").append(
    card("Estimated step time", secondsText(plan.seconds),
      `${secondsText(plan.compute_seconds)} compute, ${secondsText(plan.communication_seconds)} communication`),
    card("Traffic per device", bytesText(plan.bytes), `in ${counted(total(plan.groups, "count"), "collective")}`),
    card("Peak memory per device", bytesText(plan.peak_bytes),
      plan.memory_limit ? `of a limit of ${bytesText(plan.memory_limit)}` : "no limit was given"));

  const notice = (color, text) => $("notices").append(html("p", tint(color), text));
  if (!plan.validation) notice("faint", "Not validated: --validate runs the plan.");
  else notice(plan.validation.startsWith("ok") ? "update" : "bad", `Validation ${plan.validation.trim()}`);
  if (plan.fallbacks.length) notice("backward", `With no rule, these run replicated: ${plan.fallbacks.join(", ")}`);
  for (const [name, text] of [["reduce_scatter", "an all_reduce and a slice became a reduce_scatter"],
    ["linear_promotion", "a bias moved before its collective"]]) {
    const count = plan.rewrites.filter(({ rewrite }) => rewrite === name).length;
    if (count) notice("forward", `Rewrite, ${counted(count, "time")}: ${text}.`);
  }
  if ("lower_bound_seconds" in plan) {
    notice("forward", `No plan among those searched is estimated below ${secondsText(plan.lower_bound_seconds)}.`);
  }
}

function drawTraffic() {
  if (!plan.traffic.length) return $("traffic").replaceWith(html("p", {}, "Nothing moves between devices."));
  const widest = Math.max(...plan.traffic.map(({ bytes }) => total(bytes)));
  $("traffic").append(
    html("tr", {}, html("th", {}, "over"), html("th", {}), PHASES.map((phase) => number("th", key(phase))),
      number("th", "total")),
    ...plan.traffic.map(({ over, bytes }) => html("tr", {},
      html("td", {}, code(over)),
      html("td", {}, html("div", { class: "stack" }, bars(PHASES.map((phase, i) => [phase, bytes[i]]), widest))),
      bytes.map((value) => number("td", value ? bytesText(value) : "–")),
      number("td", html("b", {}, bytesText(total(bytes)))))));
}

function drawMemory() {
  const [width, height, left, top, bottom] = [1072, 240, 72, 10, 218];
  const points = plan.memory;
  const limit = plan.memory_limit <= 2 * plan.peak_bytes ? plan.memory_limit : 0;
  const highest = Math.max(plan.peak_bytes, limit, 1);
  const x = (index) => left + ((width - left) * index) / points.length;
  const y = (bytes) => bottom - ((bottom - top) * bytes) / highest;
  const rule = (bytes, attributes) => svg("line", { x1: left, x2: width, y1: y(bytes), y2: y(bytes), ...attributes });
  const chart = fill($("memory"), { viewBox: `0 0 ${width} ${height}` }, []);

  const step = 2 ** Math.max(0, Math.ceil(Math.log2(highest / 6)));
  for (let bytes = 0; bytes <= highest; bytes += step) {
    chart.append(rule(bytes), svg("text", { x: left - 8, y: y(bytes) + 4, "text-anchor": "end" }, bytesText(bytes)));
  }
  for (let first = 0, end = 0; first < points.length; first = end) {
    const phase = points[first][1];
    let outline = `M${x(first)},${bottom}`;
    for (; end < points.length && points[end][1] === phase; ++end) outline += `V${y(points[end][0])}H${x(end + 1)}`;
    chart.append(svg("path", { d: `${outline}V${bottom}Z`, ...tint(phase) }));
    if (x(end) - x(first) < 56) continue;
    chart.append(svg("text", { x: x((first + end) / 2), y: height - 4, "text-anchor": "middle" }, phase));
  }
  if (limit) chart.append(rule(limit, { class: "limit" }));

  const tell = (lead, [bytes, phase, place] = [plan.peak_bytes, "forward", ""]) =>
    $("memory-at").replaceChildren(`${lead}${bytesText(bytes)}, ${phase}`, place && ", at ", code(place));
  chart.onmouseleave = () => tell("The peak is ", points.find(([bytes]) => bytes >= plan.peak_bytes));
  chart.onmousemove = (event) => {
    const box = chart.getBoundingClientRect();
    const point = points[Math.floor((((event.clientX - box.left) / box.width) * width - left) / (x(1) - left))];
    if (point) tell("", point);
  };
  chart.onmouseleave();

  const kinds = Object.entries(plan.peak).filter(([, bytes]) => bytes > 0);
  $("peak").append(...bars(kinds, plan.peak_bytes));
  $("peak-legend").append("At the peak: ", ...kinds.flatMap(([kind, bytes]) =>
    [" ", key(kind, `${kind === "state" ? "optimizer state" : kind} ${bytesText(bytes)}`)]));
}

// Up to three names, with commas between them.
function listed(names) {
  const shown = names.slice(0, 3).flatMap((name, i) => [i > 0 && ", ", code(name)]);
  return [...shown, names.length > 3 && ` and ${names.length - 3} more`];
}

const groupRow = (group) => html("tr", {},
  html("td", {}, key(group.phase)),
  html("td", {}, html("b", {}, group.collective), html("small", {}, "over ", code(group.over))),
  html("td", {}, html("b", {}, listed(group.subjects)), " ",
    group.from && html("span", { class: "layouts" }, code(group.from), " → ", code(group.to)),
    html("div", { class: "reason" }, group.reason,
      group.annotations.length > 0 && html("span", { class: "hint" }, "; caused by ", listed(group.annotations)))),
  number("td", bytesText(group.bytes),
    html("small", {}, `${counted(group.count, "call")}, ${secondsText(group.seconds)}`)));

// A module's path up to its layer's number, and one step further: "model.layers.*.mlp".
function moduleOf(scope) {
  const parts = scope.split(".");
  return parts.slice(0, Math.max(parts.lastIndexOf("*") + 2, 2)).join(".");
}

function drawGroups(phase) {
  const query = $("group-filter").value.toLowerCase();
  const modules = new Map();
  for (const group of plan.groups) {
    if (phase !== "all" && group.phase !== phase) continue;
    if (!Object.values(group).join(" ").toLowerCase().includes(query)) continue;
    const name = moduleOf(group.scope);
    if (!modules.has(name)) modules.set(name, []);
    modules.get(name).push(group);
  }
  // The busiest modules start unfolded, as far as their rows fit a screen; under a filter, more do.
  let budget = query ? MOST_ROWS : 16;
  const unfolded = new Set([...modules.values()].sort((a, b) => total(b, "bytes") - total(a, "bytes"))
    .filter((groups) => groups.length <= budget && (budget -= groups.length) >= 0));
  $("groups").replaceChildren(...[...modules].slice(0, MOST_ROWS).map(([name, groups]) => {
    const calls = `${counted(total(groups, "count"), "call")}, ${bytesText(total(groups, "bytes"))}`;
    return html("details", unfolded.has(groups) ? { open: "" } : {},
      html("summary", {}, name ? code(name) : html("b", {}, "Outside any one module"), html("small", {}, calls)),
      html("table", {}, groups.slice(0, MOST_ROWS).map(groupRow)),
      groups.length > MOST_ROWS && html("p", { class: "hint" }, "There are more; narrow the filter."));
  }));
  if (!modules.size) $("groups").append(html("p", { class: "hint" }, "There are none."));
  if (modules.size > MOST_ROWS) $("groups").append(html("p", { class: "hint" }, "There are more; narrow the filter."));
  $("phases").replaceChildren(...["all", ...PHASES].map((name) =>
    Object.assign(html("button", { "aria-pressed": name === phase }, name), { onclick: () => drawGroups(name) })));
  $("group-filter").oninput = () => drawGroups(phase);
}

// Which of a dimension's pieces the device at `position` holds.
const pieceOf = (dimension, position) =>
  dimension.parts.reduce((piece, [stride, size]) => piece * size + (Math.floor(position / stride) % size), 0);
const pieceCount = (dimension) => dimension.parts.reduce((count, [, size]) => count * size, 1);
// Devices that hold the same elements have the same colour. Many shards make a striped spectrum.
function colorOf(dimensions, pieces) {
  const shard = dimensions.reduce((index, dimension, i) => index * pieceCount(dimension) + pieces[i], 0);
  const count = dimensions.reduce((product, dimension) => product * pieceCount(dimension), 1);
  return `hsl(${215 + (shard * 320) / count} 62% ${count > 4 && shard % 2 ? 68 : 76}%)`;
}

// Draws two dimensions, cut ones first. Along the others, it shows the chosen device's pieces.
function drawShards({ dimensions }, own) {
  const canvas = $("shards");
  const pen = canvas.getContext("2d");
  pen.clearRect(0, 0, canvas.width, canvas.height);
  const order = [...dimensions.keys()].sort((a, b) => (pieceCount(dimensions[b]) > 1) - (pieceCount(dimensions[a]) > 1) ||
    dimensions[b].size - dimensions[a].size);
  const shown = order.slice(0, 2).sort((a, b) => a - b);
  const [down, across] = shown.length === 2 ? shown : [undefined, shown[0]];
  const [rows, columns] = [down, across].map((dim) => dimensions[dim] ?? { size: 1, pieces: [[[0, 1]]] });
  if (!rows.pieces || !columns.pieces || rows.pieces.flat().length * columns.pieces.flat().length > 1e5) {
    $("shards-caption").textContent = "The cuts are too fine to draw.";
    return;
  }
  const eachBox = (row, column, draw) => {
    const [sx, sy] = [canvas.width / columns.size, canvas.height / rows.size];
    for (const [y0, y1] of rows.pieces[row]) {
      for (const [x0, x1] of columns.pieces[column]) draw(x0 * sx, y0 * sy, (x1 - x0) * sx, (y1 - y0) * sy);
    }
  };
  rows.pieces.forEach((_, row) => columns.pieces.forEach((_, column) => {
    pen.fillStyle = colorOf(dimensions, own.map((piece, dim) => (dim === down ? row : dim === across ? column : piece)));
    eachBox(row, column, (...box) => pen.fillRect(...box));
  }));
  Object.assign(pen, { strokeStyle: "#1b2330", lineWidth: 4 });
  eachBox(own[down] ?? 0, own[across] ?? 0, (x, y, w, h) => pen.strokeRect(x + 2, y + 2, Math.max(w - 4, 0), Math.max(h - 4, 0)));
  const sides = [[down, "down"], [across, "across"]].filter(([dim]) => dim !== undefined);
  $("shards-caption").textContent =
    `The tensor${sides.map(([dim, way]) => `, dimension ${dim} ${way}`).join("")}.`;
}

function sliceText(dimension, piece) {
  if (!dimension.parts.length) return ":";
  const intervals = dimension.pieces?.[piece];
  if (!intervals) return `piece ${piece} of ${pieceCount(dimension)}`;
  const texts = intervals.slice(0, 4).map(([begin, end]) => `${begin}:${end}`);
  return texts.join(" ") + (intervals.length > 4 ? " …" : "") || "nothing";
}

let chosenPosition = 0;
const idOf = (position) => plan.mesh.devices?.[position] ?? position;

function chooseDevice(layout, position) {
  $("devices").children[chosenPosition].setAttribute("aria-pressed", false);
  $("devices").children[position].setAttribute("aria-pressed", true);
  chosenPosition = position;
  const own = layout.dimensions.map((dimension) => pieceOf(dimension, position));
  drawShards(layout, own);
  let stride = deviceCount;
  const place = plan.mesh.shape.map((size, axis) => `${axisNames[axis]}=${Math.floor(position / (stride /= size)) % size}`);
  $("holding").replaceChildren(`Device ${idOf(position)} (${place.join(", ")}) holds `,
    code(`[${layout.dimensions.map((dimension, dim) => sliceText(dimension, own[dim])).join(", ")}]`),
    layout.pending ? `, as one term of a ${layout.pending}.` : ".");
}

function chooseTensor(tensor) {
  const layout = plan.layouts[tensor.layout];
  $("tensor-name").textContent = tensor.name;
  $("tensor-facts").replaceChildren(code(tensor.layout), ` · ${tensor.role}`,
    tensor.count > 1 ? `, ${tensor.count} alike` : "", ` · up to ${bytesText(layout.shard_bytes)} on a device`);
  const drawn = Math.min(deviceCount, MOST_DEVICES);
  let columns = Math.min(plan.mesh.shape.at(-1) ?? 1, 32);
  if (drawn > 64) columns *= Math.floor(32 / columns);
  fill($("devices"), { class: drawn > 64 || columns > 8 ? "many" : "", style: `grid-template-columns: repeat(${columns}, 1fr)` }, []);
  $("devices").replaceChildren(...Array.from({ length: drawn }, (_, position) => {
    const color = colorOf(layout.dimensions, layout.dimensions.map((dimension) => pieceOf(dimension, position)));
    const button = html("button", { style: `--color: ${color}` }, `${idOf(position)}`);
    button.onmouseenter = button.onfocus = () => chooseDevice(layout, position);
    return button;
  }));
  $("devices-caption").textContent = `The ${drawn < deviceCount ? `first ${drawn} ` : ""}devices. ` +
    "Those of one colour hold the same elements; point at one to see which.";
  chooseDevice(layout, chosenPosition);
}

function listTensors() {
  const query = $("tensor-filter").value.toLowerCase().replace(/(^|\.)\d+(?=[.:]|$)/g, "$1*");
  const typed = $("tensor-filter").value.toLowerCase();
  const found = plan.tensors
    .filter(({ name }) => [query, typed].some((text) => name.toLowerCase().includes(text)))
    .slice(0, 5 * MOST_ROWS);
  const list = $("tensors");
  list.replaceChildren(...found.map(({ name }) => html("option", { title: name }, name)));
  list.onchange = () => chooseTensor(found[list.selectedIndex]);
  if (!found.length) return;
  list.selectedIndex = Math.max(0, found.findIndex(({ role, layout }) => role === "parameter" && layout.includes("@")));
  list.onchange();
}

function drawMeshes() {
  $("search").hidden = false;
  $("meshes").append(
    html("tr", {}, html("th", {}, "mesh"), number("th", "estimated step"), number("th", "peak memory")),
    ...plan.meshes.map(({ mesh, seconds, peak_bytes }) => html("tr", {},
      html("td", {}, code(meshText(mesh))), number("td", secondsText(seconds)), number("td", bytesText(peak_bytes)))));
}

drawHeader();
drawTraffic();
drawMemory();
drawGroups("all");
$("tensor-filter").oninput = listTensors;
listTensors();
if (plan.meshes) drawMeshes();
$("spec").textContent = plan.spec;
