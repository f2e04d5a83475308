"use strict";
const DATA = JSON.parse(document.getElementById("data").textContent);
const COLOURS = ["#2563c9", "#d9662a", "#2a9461", "#a04ac4", "#c23b58", "#8a7420", "#1c8fa3", "#566070"];

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), {textContent: text, className});
}

// A box that scrolls can be reached, and so scrolled, by keyboard.
function focusable(box, name) {
  return Object.assign(box, {tabIndex: 0, role: "region", ariaLabel: name});
}

function scrolling(table, name) {
  const box = focusable(element("div", "", "scrolls"), name);
  box.append(table);
  return box;
}

function fill(select, options, chosen) {
  select.replaceChildren(...options.map(([value, text]) => new Option(text ?? value, value)));
  if (options.some(([value]) => String(value) === String(chosen))) select.value = chosen;
}

// Plotly reads some markup in its labels.
function label(text) {
  return String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;");
}

// Plotly wraps no text, and cuts off what is wider than the chart.
function wrapped(text, width = 44) {
  return String(text).match(new RegExp(`.{1,${width}}(?=\\s|$)|.{1,${width}}`, "gsu"))?.map(own => label(own.trim())).join("<br>") ?? "";
}

function line(name, points, index, more) {
  const color = COLOURS[index % COLOURS.length];
  const mode = points.length > 40 ? "lines" : "lines+markers";
  return {name: wrapped(name), x: points.map(p => p[0]), y: points.map(p => p[1]), mode, line: {color}, ...more};
}

// Each point is x, mean, low, high.
function band(name, points, index) {
  const colour = COLOURS[index % COLOURS.length];
  const edge = column => ({x: points.map(p => p[0]), y: points.map(p => p[column]), mode: "lines", line: {width: 0}, hoverinfo: "skip", showlegend: false, legendgroup: name});
  const text = points.map(p => `${p[1]} (${p[2]} to ${p[3]})`);
  const bars = points.length === 1 && {error_y: {array: [points[0][3] - points[0][1]], arrayminus: [points[0][1] - points[0][2]], color: colour}};
  return [edge(2), {...edge(3), fill: "tonexty", fillcolor: `${colour}2b`}, line(name, points, index, {text, hoverinfo: "x+text", legendgroup: name, ...bars})];
}

// Only tools that work in the page itself. Plotly's own set has one that uploads the chart.
const TOOLS = ["toImage", "zoom2d", "pan2d", "resetScale2d"];
const PLOTS = new ResizeObserver(changed => changed.forEach(({target}) => target.offsetParent && target.offsetWidth !== target.drawnWidth && redraw(target)));

function redraw(holder) {
  holder.drawnWidth = holder.offsetWidth;
  Plotly.Plots.resize(holder);
}

// Drawing is most of the time that a page takes to open, so a chart waits until it is nearly in view.
const WAITING = new Map();
const NEARING = new IntersectionObserver(seen => seen.forEach(own => own.isIntersecting && plot(own.target)), {rootMargin: "200px"});
addEventListener("beforeprint", () => [...WAITING.keys()].filter(holder => holder.isConnected).forEach(plot));

function plot(holder) {
  if (!WAITING.has(holder)) return;
  Plotly.newPlot(holder, ...WAITING.get(holder), {displaylogo: false, modeBarButtons: [TOOLS]});
  WAITING.delete(holder);
  holder.drawnWidth = holder.offsetWidth;
  PLOTS.observe(holder);
}

function chart(parent, traces, title, layout = {}) {
  const holder = parent.appendChild(Object.assign(element("div"), {role: "figure", ariaLabel: title}));
  const plain = {title: {text: wrapped(title), font: {size: 15}}, height: 300, showlegend: false, legend: {orientation: "h", y: -0.25}, margin: {l: 55, r: 15, t: 40, b: 45}};
  const axes = {xaxis: {automargin: true, nticks: 12, ...layout.xaxis}, yaxis: {automargin: true, ...layout.yaxis}};
  holder.style.height = `${layout.height ?? plain.height}px`;
  WAITING.set(holder, [traces, {...plain, ...layout, ...axes}]);
  NEARING.observe(holder);
}
