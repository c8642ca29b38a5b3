// Draws the report that the page holds as JSON. Names come from the model, so they only ever
// become text nodes and attribute values, never markup.
"use strict";

const report = JSON.parse(document.getElementById("report").textContent);
const outputTexts = JSON.parse(document.getElementById("texts").textContent);
const find = (selector) => document.querySelector(selector);
const EXACT_DB = 200;
const POOR_DB = 20;
const LISTED_BOXES = 6;

// Control characters, and those that reorder text, are spelled out.
const visible = (text) =>
  text.replace(
    /[\0-\t\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g,
    (letter) => "\\u" + letter.charCodeAt(0).toString(16).padStart(4, "0"),
  );

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat()) {
    if (child) element.append(typeof child === "string" ? visible(child) : child);
  }
  return element;
}

const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const orDash = (format) => (value) => (value === null ? "\u2013" : format(value));
const plain = orDash(String);
const number = orDash((value) => String(Number(value.toPrecision(4))));
const decibels = orDash((value) => (value >= EXACT_DB ? "exact" : value.toFixed(1) + " dB"));
const percent = orDash((value) =>
  value > 0 && value < 0.0005 ? "<0.1%"
    : value > 0.9995 && value < 1 ? ">99.9%" : (100 * value).toFixed(1) + "%",
);
const scaled = (units) =>
  orDash((value) => {
    const power = Math.min(Math.floor(Math.log10(Math.max(value, 1)) / 3), units.length - 1);
    return (value / 1000 ** power).toFixed(power ? 1 : 0) + units[power];
  });
const bytes = scaled([" B", " kB", " MB", " GB"]);
const count = scaled(["", " k", " M", " G", " T"]);
const fidelity = orDash((value) => (Math.floor(value * 1e4 + 1e-6) / 1e4).toFixed(4));
const graded = (db) => html("span", { class: db !== null && db < POOR_DB ? "poor" : "" }, decibels(db));
const least = (rows, key) =>
  rows.reduce((best, row) => (row[key] !== null && !(best?.[key] <= row[key]) ? row : best), null);

function showVerdict() {
  fill(find("#verdict"), {}, [html("section", { class: "verdict " + report.verdict },
    html("h2", {}, "Verdict: " + report.verdict), html("p", {}, report.verdict_reason))]);
}

function showAlerts() {
  const failed = report.gates.filter((gate) => !gate.passed);
  const list = (texts) => html("ul", {}, texts.map((text) => html("li", {}, text)));
  const box = (attributes, heading, texts) =>
    texts.length ? html("section", attributes, html("h2", {}, heading), list(texts)) : null;
  fill(find("#alerts"), {}, [
    box({ class: "alert failed" }, "Gates that failed", failed.map((gate) => gate.message)),
    box({ class: "alert" }, "Warnings", report.warnings.filter((text) => !text.includes(report.verdict_reason))),
  ]);
  fill(find("#lists"), {}, [
    box({}, "Raised to meet the budget", (report.tuning?.raised ?? []).map((r) => r.message)),
    box({}, "Changed since the baseline", report.changes.map((c) => `${c.layer}: ${c.message}`)),
    box({}, "Gates that passed", report.gates.filter((g) => g.passed).map((g) => g.message)),
    box({}, "Notes", report.notes),
  ]);
}

function showTiles() {
  const tile = (label, value, note) =>
    html("div", { class: "tile" }, html("p", { class: "muted" }, label),
      html("strong", {}, value), html("p", { class: "muted", title: note }, note));
  const { float_bytes: before, quantized_bytes: after } = report.size;
  const judged = report.outputs.filter((output) => output.min_fidelity !== null);
  const output = least(judged, "fidelity");
  const agreeing = least(judged, "agreement");
  const worst = least(report.layers, "error_rank");
  const { accuracy, perplexity } = report;
  const figure = (number) => number?.toPrecision(5) ?? "infinite";
  const integer = report.layers.filter((layer) => layer.has_integer_kernel).length;
  fill(find("#tiles"), {}, [
    tile("Size", bytes(after), `from ${bytes(before)}`),
    report.speed && tile("Speed", `${report.speed.estimated_speed_up.toFixed(1)} times`,
      `float's, estimated for ${report.speed.cpu === "any" ? "any CPU" : report.speed.cpu}`),
    output && tile(judged.length > 1 ? "Lowest fidelity" : "Fidelity", fidelity(output.fidelity),
      `${output.kind}, for ${output.name}`),
    agreeing && tile("Agreement", percent(agreeing.agreement), "with the float model"),
    accuracy && tile("Accuracy", percent(accuracy.quantized), `float: ${percent(accuracy.float)}`),
    perplexity && tile("Perplexity", figure(perplexity.quantized), `float: ${figure(perplexity.float)}`),
    perplexity && tile("KL divergence", figure(perplexity.kl_divergence), `on ${perplexity.tokens} tokens`),
    report.qconfig && tile("Integer kernels", `${integer} of ${report.layers.length}`,
      `layers, on ${report.qconfig.target}`),
    worst && tile("Largest share of the error", percent(worst.error_share), worst.name),
  ]);
}

const tableRow = (tag, cells) =>
  html("tr", {}, cells.map((cell, index) => html(tag, index ? {} : { class: "name" }, cell)));

function showOutputs() {
  fill(find("#outputs"), {}, [
    tableRow("th", ["Name", "Kind", "Fidelity", "90% interval", "Bound", "SQNR", "Detail"]),
    report.outputs.map((output, index) =>
      tableRow("td", [
        output.name,
        plain(output.kind),
        fidelity(output.min_fidelity === null ? null : output.fidelity),
        output.fidelity_low === null ? plain(null)
          : `${fidelity(output.fidelity_low)} to ${fidelity(output.fidelity_high)}`,
        number(output.min_fidelity),
        ...outputTexts[index],
      ])),
  ]);
}

function showModels() {
  find("#models").hidden = report.models.length < 2;
  fill(find("#models table"), {}, [
    tableRow("th", ["Name", "Float", "Quantized", "Speed-up", "Verdict"]),
    report.models.map(({ name, size, speed, verdict }) =>
      tableRow("td", [name, bytes(size.float_bytes), bytes(size.quantized_bytes),
        number(speed?.measured_speed_up ?? speed?.estimated_speed_up ?? null), verdict])),
  ]);
}

function showContinuations() {
  const examples = report.generation[0]?.examples ?? [];
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  find("#continuations").hidden = !examples.length;
  fill(find("#continuations table"), {}, [
    row("th", ["Prompt", "Float", "Quantized"]),
    examples.map((example) => row("td", [example.prompt, example.float, example.quantized])),
  ]);
}

// Float is drawn in blue and quantized in red, in boxes and in lines.
function drawPicture({ title, width, height, pixels, boxes, is_spectrum: isSpectrum }) {
  const canvas = html("canvas", { width, height, role: "img", "aria-label": title });
  const image = new ImageData(width, height);
  const channels = pixels.length / (2 * width * height);
  image.data.forEach((_, at) => {
    const start = 2 * ((at >> 2) * channels + ((at & 3) % channels));
    image.data[at] = (at & 3) === 3 ? 255 : parseInt(pixels.slice(start, start + 2), 16);
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  const share = (value) => `${100 * value}%`;
  const overlay = boxes && svg("svg", {}, boxes.map((box) =>
    svg("rect", { class: box.side, x: share(box.left), y: share(box.top),
      width: share(Math.max(box.right - box.left, 0)), height: share(Math.max(box.bottom - box.top, 0)) })));
  return html("figure", { class: (isSpectrum && "spectrum") || (boxes && "large") || "" },
    html("div", {}, canvas, overlay),
    html("figcaption", { class: "muted" },
      boxes ? ["float", "quantized"].map((side) => listBoxes(boxes, side)) : title));
}

// Under the photo, since labels on boxes that nearly coincide would hide each other.
function listBoxes(boxes, side) {
  const own = boxes.filter((box) => box.side === side);
  const texts = own.slice(0, LISTED_BOXES).map((box) => `class ${box.label} at ${box.score}`);
  const more = own.length > LISTED_BOXES ? ", and more" : "";
  return html("span", { class: side }, `${side}: ${texts.join(", ") || "nothing"}${more}`);
}

function drawSeries(series) {
  const all = [...series.float, ...series.quantized].filter((value) => value !== null);
  const [low, high] = [Math.min(...all), Math.max(...all)];
  if (series.float.length <= 8) {
    return html("table", {}, Object.entries(series).map(([side, values]) =>
      tableRow("td", [side, ...values.map(plain)])));
  }
  const points = (values) => values.map((value, index) =>
    `${(360 * index) / values.length} ${95 - (90 * (value - low)) / (high - low || 1)}`).join(" ");
  return html("figure", { class: "series" }, svg("svg", { width: 360, height: 100 },
    Object.entries(series).map(([side, values]) => svg("polyline", { class: side, points: points(values) }))),
    html("figcaption", { class: "muted" }, "the first numbers; float in blue, quantized in red"));
}

const listChanges = ({ changes, changed, positions }) =>
  html("div", {}, html("p", {}, `${changed} of ${positions} changed`),
    changes.length > 0 && html("table", {}, tableRow("th", ["Position", "Float", "Quantized"]),
      changes.map((change) => tableRow("td", [change.position, change.float, change.quantized].map(plain)))));

function showSamples() {
  const samples = JSON.parse(find("#worst").textContent);
  find("#samples").hidden = !samples.length;
  fill(find("#samples > div"), {}, samples.map((sample) => html("article", {},
    html("p", {}, `${sample.origin}: '${sample.output}' has a fidelity of ${fidelity(sample.fidelity)}`),
    html("div", { class: "views" }, sample.pictures.map(drawPicture),
      sample.changes && listChanges(sample), sample.series && drawSeries(sample.series)))));
}

function showFindings() {
  const lines = (text) =>
    text && html("details", {}, html("summary", {}, "qconfig lines"), html("pre", {}, text));
  find("#findings").hidden = !report.findings.length;
  fill(find("#findings ul"), {},
    report.findings.map((finding) => html("li", {}, finding.message, lines(finding.qconfig))));
  find("#suggestion").hidden = !report.suggested_qconfig;
  find("#suggestion pre").textContent = report.suggested_qconfig;
}

// With `labelled`, there is room below for the ends of the chosen range.
function histogram(layer, width, height, labelled) {
  if (!layer.histogram) return null;
  const { min, max, counts } = layer.histogram;
  const range = layer.activation;
  const x = (value) => Math.min(Math.max((width * (value - min)) / (max - min), 0), width);
  const step = width / counts.length;
  const tallest = Math.log1p(Math.max(...counts));
  const paths = { kept: "", clipped: "" };
  counts.forEach((values, bin) => {
    const inside = (bin + 1) * step >= x(range.min) && bin * step <= x(range.max);
    const tall = ((height * Math.log1p(values)) / tallest).toFixed(1);
    if (values) paths[inside ? "kept" : "clipped"] += `M${bin * step} ${height}v-${tall}h${step}V${height}z`;
  });
  const label = (value, anchor) =>
    labelled && svg("text", { x: x(value), y: height + 14, "text-anchor": anchor }, number(value));
  const whole = height + (labelled ? 18 : 0);
  return svg("svg", { width, height: whole, viewBox: `0 0 ${width} ${whole}`, class: "histogram",
      role: "img", "aria-label": "Histogram of the input" },
    svg("rect", { class: "band", x: x(range.min), width: x(range.max) - x(range.min), height }),
    Object.entries(paths).map(([name, d]) => d && svg("path", { class: name, d })),
    label(range.min, "middle"), label(range.max, "middle"));
}

function details(layer) {
  const { weight, activation: input } = layer;
  const words = (...parts) => parts.filter(Boolean).join(", ");
  const span = (low, high) => low !== null && `${number(low)} to ${number(high)}`;
  const facts = {
    Module: layer.module,
    Rule: layer.rule === '""' ? '"", for the whole model' : layer.rule,
    Status: words(layer.status, layer.reason),
    Kernel: layer.has_integer_kernel ? "integer" : layer.kernel_reason,
    Weights: words(weight.dtype, weight.granularity, weight.observer,
      `${count(layer.parameters)} parameters`),
    Input: words(input.dtype, input.observer,
      input.scale !== null && `scale ${number(input.scale)}, zero point ${input.zero_point}`),
    "Chosen range": span(input.min, input.max),
    "Values seen": words(span(input.seen_min, input.seen_max), input.channel_imbalance !== null &&
      `the largest channel is ${input.channel_imbalance.toFixed(1)} times the median`),
    Bytes: `${bytes(layer.bytes)}, from ${bytes(layer.float_bytes)}`,
    "Multiply-adds": layer.multiply_adds !== null && `${count(layer.multiply_adds)} for a feed`,
  };
  const list = html("dl", {}, Object.entries(facts).flatMap(([label, text]) =>
    text ? [html("dt", {}, label), html("dd", {}, text)] : []));
  return html("tr", { class: "details" }, html("td", { colspan: COLUMNS.length },
    html("div", { class: "columns" }, list, histogram(layer, 512, 150, true))));
}

// `first` is the direction of the first click, which brings the worst or largest to the top.
const COLUMNS = [
  { title: "#", key: (layer, index) => index + 1, show: plain, first: 1 },
  { title: "Layer", key: (layer) => layer.name, show: plain, first: 1, style: "name" },
  { title: "Type", key: (layer) => layer.op_type, show: plain, first: 1, style: "text" },
  { title: "Status", key: (layer) => layer.status, show: plain, first: 1, style: "text" },
  { title: "Kernel", key: (layer) => layer.has_integer_kernel, first: 1, style: "text",
    show: orDash((isInteger) => (isInteger ? "integer" : "float")),
    help: "Whether the target runs the layer on integers" },
  { title: "Error share", key: (layer) => layer.error_share, first: -1, style: "meter",
    show: (share, layer) => (layer.error_share_is_estimated ? "~" : "") + percent(share),
    help: "How much of the output's error the layer causes" },
  { title: "Alone", key: (layer) => layer.own_sqnr_db, show: graded, first: 1,
    help: "SQNR of the layer alone, on exact input" },
  { title: "So far", key: (layer) => layer.sqnr_db, show: graded, first: 1,
    help: "SQNR at the layer's output, with the errors of all layers before it" },
  { title: "Weights", key: (layer) => layer.weight.sqnr_db, show: graded, first: 1,
    help: "SQNR of the stored weights" },
  { title: "Bytes", key: (layer) => layer.bytes_share, show: percent, first: -1,
    help: "Share of the layers' bytes" },
  { title: "Work", key: (layer) => layer.multiply_adds_share, show: percent, first: -1,
    help: "Share of the multiply-adds" },
  { title: "Clipped", key: (layer) => layer.activation.clipped_share, show: percent, first: -1,
    help: "Share of the input's values that lie outside its range" },
  { title: "Input", key: (layer) => layer.activation.max, first: -1, style: "text",
    show: (max, layer) => histogram(layer, 128, 22, false),
    help: "Histogram of the input, with its chosen range" },
];

function makeEntry(layer, index) {
  const keys = COLUMNS.map((column) => column.key(layer, index));
  const row = html("tr", { class: "layer", tabindex: 0 }, COLUMNS.map((column, place) =>
    html("td", { class: column.style ?? "" }, column.show(keys[place], layer))));
  row.querySelector(".meter").style.backgroundSize = `${100 * (layer.error_share ?? 0)}% 60%`;
  const words = [layer.name, layer.module, layer.op_type, layer.rule ?? ""].join("\n").toLowerCase();
  const entry = { layer, keys, row, words, opened: null };
  row.addEventListener("click", () => toggle(entry));
  row.addEventListener("keydown", (event) => event.key === "Enter" && toggle(entry));
  return entry;
}

const entries = report.layers.map(makeEntry);
const body = html("tbody", {});
const order = { column: 0, direction: 1 };
const collator = new Intl.Collator("en", { numeric: true });

function toggle(entry) {
  entry.opened?.remove();
  entry.opened = entry.row.classList.toggle("open") ? details(entry.layer) : null;
  if (entry.opened) entry.row.after(entry.opened);
}

// What was not measured comes last in either direction.
function inOrder(first, second) {
  const [a, b] = [first.keys[order.column], second.keys[order.column]];
  if (a === null || b === null) return (a === null) - (b === null);
  return order.direction * (typeof a === "string" ? collator.compare(a, b) : a - b);
}

function listLayers() {
  const terms = find("#filter").value.toLowerCase().split(/\s+/);
  const status = find("#status").value;
  const shown = entries.filter((entry) =>
    terms.every((term) => entry.words.includes(term)) && (!status || entry.layer.status === status));
  body.replaceChildren();
  fill(body, {}, shown.sort(inOrder).map((entry) => [entry.row, entry.opened]));
  find("#shown").textContent = `${shown.length} of ${entries.length}`;
  document.querySelectorAll("#layers th").forEach((heading, place) => {
    const direction = order.direction > 0 ? "ascending" : "descending";
    heading.ariaSort = place === order.column ? direction : null;
  });
}

function showLayers() {
  const headings = COLUMNS.map((column, place) => {
    const heading = html("th", { class: column.style ?? "", title: column.help ?? "" },
      html("button", {}, column.title));
    heading.addEventListener("click", () => {
      order.direction = order.column === place ? -order.direction : column.first;
      order.column = place;
      listLayers();
    });
    return heading;
  });
  find("#layers").append(html("thead", {}, html("tr", {}, headings)), body);
  const statuses = [...new Set(report.layers.map((layer) => layer.status))];
  fill(find("#status"), {}, statuses.map((status) => html("option", {}, status)));
  find("#filter").addEventListener("input", listLayers);
  find("#status").addEventListener("change", listLayers);
  listLayers();
}

function reveal(entry) {
  find("#filter").value = find("#status").value = "";
  listLayers();
  if (!entry.opened) toggle(entry);
  entry.row.scrollIntoView({ block: "center" });
}

// SQNR above, without exact results, and the shares of the error below.
function showPlot() {
  const layers = report.layers;
  const figures = layers.flatMap((layer) => [layer.sqnr_db, layer.own_sqnr_db])
    .filter((db) => db !== null && db < EXACT_DB);
  find("#plot").hidden = !figures.length;
  if (!figures.length) return;
  const width = find("#chart").clientWidth;
  const [left, top, bottom, base] = [52, 14, 140, 190];
  const low = 10 * Math.floor(Math.max(figures.reduce((a, b) => Math.min(a, b)), -20) / 10);
  const high = 10 * Math.ceil(Math.min(figures.reduce((a, b) => Math.max(a, b), low + 1), 100) / 10);
  const step = (width - left) / layers.length;
  const x = (index) => left + step * (index + 0.5);
  const y = (db) => bottom - (bottom - top) * Math.min(Math.max((db - low) / Math.max(high - low, 10), 0), 1);
  const points = (key) => layers.flatMap((layer, index) =>
    layer[key] === null || layer[key] >= EXACT_DB ? [] : [`${x(index)} ${y(layer[key])}`]);
  const dots = (key, style) => svg("path", { class: style,
    "stroke-width": Math.min(Math.max(step / 2, 3), 7),
    d: points(key).map((point) => `M${point}h0`).join("") });
  const rule = (level, label) => [
    svg("path", { class: "grid", d: `M${left} ${level}H${width}` }),
    svg("text", { x: left - 6, y: level + 4, "text-anchor": "end" }, label),
  ];
  const rules = [rule(base, "0%")];
  for (let db = low; db <= high; db += high - low > 60 ? 20 : 10) rules.push(rule(y(db), db + " dB"));
  const largest = least(layers, "error_rank")?.error_share ?? 1;
  const thick = Math.min(Math.max(0.7 * step, 2), 40);
  const bars = layers.map((layer, index) =>
    `M${x(index) - thick / 2} ${base}v${(-32 * layer.error_share) / largest}h${thick}V${base}z`);
  const every = [1, 2, 5, 10, 20, 50, 100].find((gap) => gap * step >= 48) ?? Math.ceil(48 / step);
  const named = layers.every((layer) => 7 * layer.name.length < step);
  const numbers = layers.map((layer, index) => (named || (index + 1) % every === 0) &&
    svg("text", { x: x(index), y: base + 14, "text-anchor": "middle" },
      named ? layer.name : String(index + 1)));
  const cursor = svg("rect", { class: "cursor", y: top, width: 0, height: base - top });
  const chart = svg("svg", { width, height: base + 18, role: "img", "aria-label": "Error along the network" },
    cursor, rules.flat(), rule(base - 32, Math.round(100 * largest) + "%"), numbers,
    svg("path", { class: "share", d: bars.join("") }),
    svg("polyline", { class: "gathered", points: points("sqnr_db").join(" ") }),
    step > 8 && dots("sqnr_db", "points"), dots("own_sqnr_db", "own"));
  const indexAt = (event) => Math.min(layers.length - 1,
    Math.max(Math.floor((event.clientX - chart.getBoundingClientRect().left - left) / step), 0));
  chart.addEventListener("mousemove", (event) => {
    const layer = layers[indexAt(event)];
    fill(cursor, { x: left + step * indexAt(event), width: Math.max(step, 2) }, []);
    find("#pointed").textContent = visible(`${decibels(layer.sqnr_db)} so far, ` +
      `${decibels(layer.own_sqnr_db)} alone, ${percent(layer.error_share)}: ${layer.name}`);
  });
  chart.addEventListener("click", (event) => reveal(entries[indexAt(event)]));
  find("#chart").replaceChildren(chart);
}

showVerdict();
showAlerts();
showTiles();
showOutputs();
showModels();
showContinuations();
showSamples();
showFindings();
showLayers();
showPlot();
addEventListener("resize", showPlot);
