// Redraws the distributions when a slider moves. Each yield is exactly quadratic in the couplings.
"use strict";
const { fills: FILL_COLOURS, channels } = JSON.parse(document.getElementById("data").textContent);
const SIGNAL_COLOUR = "#bd1f01";
const STACKED_SIGNAL_COLOUR = "#f2b3a7";
const BAND_COLOUR = "#0000002e";
// SVG coordinates. A panel is [bottom, top].
const LEFT = 50;
const RIGHT = 352;
const MAIN_PANEL = [185, 8];
const RATIO_PANEL = [255, 195];

const isSignal = (process) => process.terms.length > 0;
const getFillColour = (process, index) =>
  isSignal(process) ? STACKED_SIGNAL_COLOUR : FILL_COLOURS[index % FILL_COLOURS.length];
const divideBins = (numerators, denominators) =>
  numerators.map((value, bin) => (denominators[bin] > 0 ? value / denominators[bin] : 1));

// Returns the coefficient of each morphing term. `alpha` is in degrees.
function computeCoefficients(terms, kappa, alpha) {
  const even = kappa * Math.cos((alpha * Math.PI) / 180);
  const odd = kappa * Math.sin((alpha * Math.PI) / 180);
  const byTerm = { even: even * even, odd: odd * odd, int: even * odd, vector: 1, even_vector: even, odd_vector: odd };
  return terms.length ? terms.map((term) => byTerm[term]) : [1];
}

function addWeightedRows(target, rows, weights) {
  rows.forEach((row, index) => row.forEach((value, bin) => (target[bin] += weights[index] * value)));
}

// Returns each process's yields, their total and its uncertainty, and the sum of the signals.
function computePrediction(distribution, kappa, alpha, luminosityScale) {
  const createZeros = () => distribution.edges.slice(1).map(() => 0);
  const total = createZeros();
  const variance = createZeros();
  const signal = createZeros();
  const shifts = new Map();
  const yields = distribution.processes.map((process) => {
    const weights = computeCoefficients(process.terms, kappa, alpha).map((value) => value * luminosityScale);
    const processYields = createZeros();
    addWeightedRows(processYields, process.values, weights);
    addWeightedRows(total, process.values, weights);
    if (isSignal(process)) addWeightedRows(signal, process.values, weights);
    process.covariance.forEach((rows, index) => {
      addWeightedRows(variance, rows, weights.map((weight) => weight * weights[index]));
    });
    for (const [nuisance, rows] of process.shifts) {
      if (!shifts.has(nuisance)) shifts.set(nuisance, createZeros());
      addWeightedRows(shifts.get(nuisance), rows, weights);
    }
    return processYields;
  });
  for (const shift of shifts.values()) shift.forEach((value, bin) => (variance[bin] += value * value));
  return { yields, total, signal, error: variance.map((value) => Math.sqrt(Math.max(value, 0))) };
}

function appendElement(parent, tag, attributes = {}, text = "") {
  const isSvg = tag === "svg" || parent instanceof SVGElement;
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function appendText(svg, x, y, text, anchor = "end") {
  return appendElement(svg, "text", { x, y, "text-anchor": anchor }, text);
}

// Returns multiples of 1, 2 or 5 times a power of ten.
function computeTicks(low, high, maxIntervals) {
  const unit = 10 ** Math.floor(Math.log10((high - low) / maxIntervals));
  const step = unit * [1, 2, 5, 10].find((multiple) => (high - low) / (multiple * unit) <= maxIntervals);
  const firstIndex = Math.ceil(low / step - 1e-9);
  const length = Math.floor(high / step + 1e-9) - firstIndex + 1;
  return Array.from({ length }, (_, index) => Number(((firstIndex + index) * step).toPrecision(8)));
}

// Returns a function that maps [low, high] to the coordinates [start, end], and clamps other values.
function createLinearScale(low, high, [start, end]) {
  return (value) => start + (end - start) * Math.min(Math.max((value - low) / (high - low), 0), 1);
}

// The main panel is logarithmic, and its range includes the Standard Model signal.
function createScales(edges, prediction, standardModel, data) {
  const maxYield = Math.max(...standardModel.total, ...prediction.total, ...data.map(Number), 1e-9);
  const maxSignal = Math.max(...standardModel.signal) || maxYield;
  const maxExponent = Math.log10(maxYield) + 0.3;
  const minExponent = Math.min(Math.log10(maxSignal) - 1.7, maxExponent - 2);
  const exponentScale = createLinearScale(minExponent, maxExponent, MAIN_PANEL);
  return {
    minExponent,
    maxExponent,
    x: createLinearScale(edges[0], edges.at(-1), [LEFT, RIGHT]),
    y: (value) => exponentScale(Math.log10(Math.max(value, 1e-300))),
    ratio: createLinearScale(0, 2, RATIO_PANEL),
  };
}

function drawHistograms(svg, distribution, scales, prediction, standardModel) {
  const { edges, processes } = distribution;
  const toPoints = (values, yScale) =>
    values.flatMap((value, bin) => [edges[bin], edges[bin + 1]].map((edge) => `${scales.x(edge)},${yScale(value)}`));
  const drawArea = (upper, lower, yScale, fill) => {
    const points = [...toPoints(upper, yScale), ...toPoints(lower, yScale).reverse()].join(" ");
    appendElement(svg, "polygon", { points, fill });
  };
  const drawBand = (centres, errors, yScale) => {
    const [upper, lower] = [1, -1].map((sign) => centres.map((centre, bin) => centre + sign * errors[bin]));
    drawArea(upper, lower, yScale, BAND_COLOUR);
  };
  const drawLine = (values, yScale, attributes) => {
    const points = toPoints(values, yScale).join(" ");
    appendElement(svg, "polyline", { points, fill: "none", stroke: SIGNAL_COLOUR, "stroke-width": 1.6, ...attributes });
  };

  let baseline = prediction.total.map(() => 0);
  processes.forEach((process, index) => {
    const upper = baseline.map((value, bin) => value + prediction.yields[index][bin]);
    drawArea(upper, baseline, scales.y, getFillColour(process, index));
    baseline = upper;
  });
  drawBand(prediction.total, prediction.error, scales.y);
  if (distribution.data) {
    drawBand(prediction.total.map(() => 1), divideBins(prediction.error, prediction.total), scales.ratio);
  }
  if (processes.some(isSignal)) {
    drawLine(standardModel.signal, scales.y, { stroke: "#000", "stroke-dasharray": "4 3", "stroke-width": 1.2 });
    drawLine(prediction.signal, scales.y, { class: "signal" });
    if (!distribution.data) drawLine(divideBins(prediction.signal, standardModel.signal), scales.ratio);
  }
}

// A count of null is a blinded bin.
function drawData(svg, edges, scales, data, total) {
  data.forEach((count, bin) => {
    if (count === null) return;
    const x = scales.x((edges[bin] + edges[bin + 1]) / 2);
    const drawPoint = (yScale, denominator) => {
      const [low, high] = [-1, 1].map((sign) => yScale((count + sign * Math.sqrt(count)) / denominator));
      appendElement(svg, "line", { x1: x, x2: x, y1: low, y2: high, stroke: "#000" });
      appendElement(svg, "circle", { cx: x, cy: yScale(count / denominator), r: 2.3 });
    };
    drawPoint(scales.y, 1);
    if (total[bin] > 0) drawPoint(scales.ratio, total[bin]);
  });
}

function drawAxes(svg, distribution, scales) {
  for (const [bottom, top] of [MAIN_PANEL, RATIO_PANEL]) {
    const frame = { x: LEFT, y: top, width: RIGHT - LEFT, height: bottom - top };
    appendElement(svg, "rect", { ...frame, fill: "none", stroke: "#222" });
  }
  const unityY = scales.ratio(1);
  appendElement(svg, "line", { x1: LEFT, x2: RIGHT, y1: unityY, y2: unityY, stroke: "#888", "stroke-width": 0.6 });
  for (let exponent = Math.ceil(scales.minExponent); exponent < scales.maxExponent; exponent++) {
    const label = Math.abs(exponent) < 4 ? String(Number((10 ** exponent).toPrecision(1))) : `1e${exponent}`;
    appendText(svg, LEFT - 4, scales.y(10 ** exponent) + 4, label);
  }
  for (const tick of [0.5, 1, 1.5]) appendText(svg, LEFT - 4, scales.ratio(tick) + 4, tick);
  for (const tick of computeTicks(distribution.edges[0], distribution.edges.at(-1), 6)) {
    const x = scales.x(tick);
    appendElement(svg, "line", { x1: x, x2: x, y1: RATIO_PANEL[0], y2: RATIO_PANEL[0] - 4, stroke: "#222" });
    appendText(svg, x, RATIO_PANEL[0] + 13, tick, "middle");
  }
  const drawTitle = ([bottom, top], title) =>
    appendText(svg, -(bottom + top) / 2, 11, title, "middle").setAttribute("transform", "rotate(-90)");
  drawTitle(MAIN_PANEL, "events / bin");
  drawTitle(RATIO_PANEL, distribution.data ? "data / total" : "signal / SM");
  appendText(svg, RIGHT - 5, 22, distribution.region);
}

function drawDistribution(svg, distribution, kappa, alpha, luminosityScale) {
  svg.replaceChildren();
  if (!distribution.at_any_angle && alpha % 90 !== 0) {
    appendText(svg, (LEFT + RIGHT) / 2, 130, "Between 0° and 90°, this needs a sample at a third angle.", "middle");
    return;
  }
  const prediction = computePrediction(distribution, kappa, alpha, luminosityScale);
  const standardModel = computePrediction(distribution, 1, 0, luminosityScale);
  const data = luminosityScale === 1 && distribution.data ? distribution.data : [];
  const scales = createScales(distribution.edges, prediction, standardModel, data);
  drawHistograms(svg, distribution, scales, prediction, standardModel);
  drawData(svg, distribution.edges, scales, data, prediction.total);
  drawAxes(svg, distribution, scales);
  svg.dataset.total = prediction.total.reduce((sum, value) => sum + value, 0);
}

// Returns a function that updates the slider's readout and returns its value. A disabled slider is not shown.
function appendSlider(parent, { isEnabled, title, attributes, formatValue }) {
  if (!isEnabled) return () => attributes.value;
  const label = appendElement(parent, "label", {}, title);
  const input = appendElement(label, "input", { type: "range", ...attributes });
  const output = appendElement(label, "output");
  return () => {
    output.textContent = formatValue(input.valueAsNumber);
    return input.valueAsNumber;
  };
}

function appendLegend(parent, distributions) {
  const { processes } = distributions[0];
  const legend = appendElement(parent, "div", { class: "legend" });
  const appendEntry = (style, text) =>
    appendElement(legend, "span", {}, text).prepend(appendElement(legend, "i", { style }));
  processes.forEach((process, index) => appendEntry(`background: ${getFillColour(process, index)}`, process.name));
  if (processes.some(isSignal)) {
    appendEntry(`border-top: 2px solid ${SIGNAL_COLOUR}; height: .35em`, "signal alone");
    appendEntry("border-top: 2px dashed; height: .35em", "Standard Model signal");
  }
  if (processes.length) appendEntry(`background: ${BAND_COLOUR}`, "uncertainty");
  if (distributions.some((distribution) => distribution.data)) {
    appendElement(legend, "span", {}, "● data, at its own luminosity");
  }
}

function initializeChannel(container) {
  const { luminosity_fb: nominalLuminosity, distributions } = channels[container.dataset.channel];
  const controls = appendElement(container, "div", { class: "controls" });
  const hasSignal = distributions[0].processes.some(isSignal);
  const readAlpha = appendSlider(controls, {
    isEnabled: hasSignal,
    title: "α",
    attributes: { name: "alpha", min: -90, max: 90, step: 1, value: 0 },
    formatValue: (value) => `${value}°`,
  });
  const readKappa = appendSlider(controls, {
    isEnabled: hasSignal,
    title: "κ",
    attributes: { name: "kappa", min: 0, max: 2, step: 0.01, value: 1 },
    formatValue: (value) => value.toFixed(2),
  });
  const readLuminosityExponent = appendSlider(controls, {
    isEnabled: Boolean(nominalLuminosity),
    title: "luminosity",
    attributes: { name: "luminosity", min: -2, max: 2, step: 0.02, value: 0 },
    formatValue: (value) => `${Number((nominalLuminosity * 10 ** value).toPrecision(3))} fb⁻¹`,
  });
  appendLegend(controls, distributions);
  const grid = appendElement(container, "div", { class: "plots" });
  const svgs = distributions.map((distribution) => {
    const figure = appendElement(grid, "figure");
    const svg = appendElement(figure, "svg", { viewBox: "0 0 366 272", role: "img" });
    appendElement(appendElement(figure, "figcaption"), "img", { src: distribution.label, alt: "the observable" });
    return svg;
  });
  const redrawAll = () => {
    const parameters = [readKappa(), readAlpha(), 10 ** readLuminosityExponent()];
    distributions.forEach((distribution, index) => drawDistribution(svgs[index], distribution, ...parameters));
  };
  controls.addEventListener("input", redrawAll);
  redrawAll();
}

for (const container of document.querySelectorAll(".live")) initializeChannel(container);
