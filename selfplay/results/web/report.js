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

section("components", Object.keys(DATA.components).length, charts => {
  for (const [policy, parts] of Object.entries(DATA.components)) {
    const traces = parts.map(([metric, name], index) => line(name, DATA.training[metric][policy], index));
    chart(charts, traces, policy, {...STEPS, showlegend: true, height: 380});
  }
});

section("crossplay", DATA.crossplay, charts => {
  const {side, others, metric, players, opponents, cells} = DATA.crossplay, each = read => cells.map(row => row.map(cell => cell && read(cell)));
  const hovertext = each(([mean, low, high, games]) => games ? `${mean.toFixed(3)} (${low.toFixed(3)} to ${high.toFixed(3)}), ${games} matches` : `${mean.toFixed(4)} (exact)`);
  const map = {type: "heatmap", x: opponents.map(label), y: players.map(label), z: each(cell => cell[0]), hovertext, hoverinfo: "x+y+text", hoverongaps: false, colorscale: [[0, "#f6b26b"], [.5, "#eceff3"], [1, "#7fb0f0"]], xgap: 1, ygap: 1};
  const figures = opponents.length <= 16 && players.length <= 16 && {text: cells.map(row => row.map(cell => cell?.[0].toFixed(2) ?? "")), texttemplate: "%{text}"};
  const axis = name => ({type: "category", title: {text: wrapped(name)}, showgrid: false, nticks: 20});
  chart(charts, [{...map, ...figures, colorbar: {thickness: 12}}], `${metric} of ${side} against ${others}`, {xaxis: axis(others), yaxis: {...axis(side), autorange: "reversed"}, height: 440});
});

section("ratings", Object.keys(DATA.ratings).length, charts => {
  Object.entries(DATA.ratings).forEach(([side, players], index) => {
    const rated = Object.entries(players).sort(([a], [b]) => (a === "latest") - (b === "latest") || a.localeCompare(b, "en", {numeric: true}));
    const bars = {mode: "markers", error_y: {array: rated.map(([, own]) => 2 * own.sigma), thickness: 1, color: COLOURS[index % COLOURS.length]}};
    chart(charts, [line(side, rated.map(([name, own]) => [label(name), own.mu]), index, bars)], side, {xaxis: {type: "category"}});
  });
});
