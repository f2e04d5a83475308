"use strict";
function section(id, hasContent, draw) {
  const own = document.getElementById(id);
  own.hidden = !hasContent;
  if (hasContent) draw(own.querySelector(".charts"), own.querySelector("select"));
}

function byMetric(charts, select, names, first, draw) {
  fill(select, names.map(name => [name]), first);
  select.onchange = () => {
    [...charts.children].forEach(own => Plotly.purge(own));
    charts.replaceChildren();
    draw(select.value);
  };
  select.onchange();
}

const STEPS = {xaxis: {title: {text: "step"}}};

const OWN = "each side's own measure";

section("evaluation", Object.keys(DATA.evaluation).length, (charts, select) => {
  const names = Object.keys(DATA.evaluation).filter(name => !name.startsWith("bot_"));
  const measures = [...new Set(Object.values(DATA.measures))], first = measures.length > 1 ? OWN : measures[0];
  byMetric(charts, select, first === OWN ? [OWN, ...names] : names, DATA.metric ?? first, chosen => {
    const shown = chosen === OWN ? Object.entries(DATA.measures) : Object.keys(DATA.evaluation[chosen]).map(policy => [policy, chosen]);
    shown.forEach(([policy, metric], index) => {
      const bot = DATA.evaluation[`bot_${metric}`]?.[policy] ?? [];
      const shapes = bot.map(([, y]) => ({type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line: {dash: "dash", width: 1.5, color: "#566070"}}));
      const lower = DATA.lower.some(pair => pair[0] === policy && pair[1] === metric) ? " (lower is better)" : "";
      chart(charts, band(policy, DATA.evaluation[metric][policy], index), `${policy}: ${metric}${lower}`, {shapes, xaxis: {type: "category"}});
    });
  });
});

section("training", Object.keys(DATA.training).length, (charts, select) => {
  byMetric(charts, select, Object.keys(DATA.training).sort(), "reward", metric => {
    Object.entries(DATA.training[metric]).forEach(([policy, points], index) => chart(charts, [line(policy, points, index)], `${policy}: ${metric}`, STEPS));
  });
});

const COMPONENTS = DATA.components.filter(name => name in DATA.training);
section("components", COMPONENTS.length, charts => {
  const traces = COMPONENTS.map((name, index) => line(name.replace("game/", ""), Object.values(DATA.training[name])[0], index));
  chart(charts, traces, "Mean in each training step", {...STEPS, showlegend: true, height: 380});
});

section("crossplay", DATA.crossplay.length, charts => {
  const cells = DATA.crossplay, column = key => cells.map(cell => label(cell[key]));
  const text = cells.map(({mean, low, high}) => `${Number(mean).toFixed(3)} (${Number(low).toFixed(3)} to ${Number(high).toFixed(3)})`);
  const order = key => ({type: "category", categoryorder: "array", categoryarray: [...new Set([...column("player"), ...column("opponent")])].filter(name => column(key).includes(name))});
  const map = {type: "heatmap", x: column("opponent"), y: column("player"), z: cells.map(cell => Number(cell.mean)), text, hoverinfo: "x+y+text", colorscale: "Viridis", texttemplate: cells.length <= 150 ? "%{z:.2f}" : ""};
  const axes = {xaxis: {...order("opponent"), title: {text: "opponent"}}, yaxis: {...order("player"), autorange: "reversed", title: {text: label(cells[0].side)}}};
  chart(charts, [map], `${cells[0].metric} of ${cells[0].side}`, {...axes, height: 440});
});

section("ratings", Object.keys(DATA.ratings).length, charts => {
  Object.entries(DATA.ratings).forEach(([side, players], index) => {
    const rated = Object.entries(players).sort(([a], [b]) => (a === "latest") - (b === "latest") || a.localeCompare(b, "en", {numeric: true}));
    const bars = {mode: "markers", error_y: {array: rated.map(([, own]) => 2 * own.sigma), thickness: 1, color: COLOURS[index % COLOURS.length]}};
    chart(charts, [line(side, rated.map(([name, own]) => [label(name), own.mu]), index, bars)], side, {xaxis: {type: "category"}});
  });
});
