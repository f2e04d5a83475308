"use strict";
(() => {
  const {episodes, texts, thinned} = DATA.replays;
  const $ = id => document.getElementById(id);
  $("replays").hidden = !episodes.length;
  $("thinned").hidden = !thinned;
  if (!episodes.length) return;

  const REFEREE = "referee";
  const stageOf = own => own.stage === "round" ? `round ${own.round}` : own.stage.replace("_", " ");
  const seatsOf = own => own.roles.map((_, seat) => seat).filter(seat => own.players[seat]);
  const turnsOf = own => own.turns.filter(turn => $("view").value === REFEREE || turn.seat === Number($("view").value));
  const choices = values => [["", "any"], ...[...new Set(values)].map(value => [value])];
  const figure = value => Number(value?.toPrecision(3));
  const current = () => episodes[$("match").value];

  function describe(own) {
    const sides = Map.groupBy(seatsOf(own), seat => own.players[seat]);
    const players = [...sides].map(([player, seats]) => `${player} as ${[...new Set(seats.map(seat => own.roles[seat]))].join(", ")}`);
    return `${stageOf(own)}, ${own.held_out ? "held out" : "training"}: ${players.join("; ")} (${own.ending.reason})`;
  }

  // With a role chosen, matches in which a model decided for it come first.
  function filterMatches() {
    const [stage, role, outcome] = ["stage", "role", "outcome"].map(id => $(id).value);
    const modelled = own => own.turns.some(turn => own.roles[turn.seat] === role && turn.chances.length);
    const fitting = episodes.map((own, index) => [index, own]).filter(([, own]) =>
      (!stage || stageOf(own) === stage) && (!outcome || own.ending.reason === outcome) && (!role || own.turns.some(turn => own.roles[turn.seat] === role)));
    fitting.sort(([, a], [, b]) => modelled(b) - modelled(a));
    fill($("match"), fitting.map(([index, own]) => [index, describe(own)]));
    chooseMatch();
  }

  function chooseMatch() {
    const own = current(), seats = own ? seatsOf(own) : [];
    const views = [[REFEREE, "the referee's"], ...seats.map(seat => [seat, `seat ${seat}, ${own.roles[seat]}`])];
    fill($("view"), views, seats.find(seat => own.roles[seat] === $("role").value));
    const twins = episodes.map((other, index) => [index, other]).filter(([, other]) => own?.deal && other.deal === own.deal && other !== own);
    fill($("twin"), [["", "none"], ...twins.map(([index, other]) => [index, stageOf(other)])]);
    $("twin").disabled = !twins.length;
    restart();
  }

  function restart() {
    const shown = [current(), episodes[$("twin").value]].filter(Boolean);
    $("step").max = Math.max(0, ...shown.map(own => turnsOf(own).length - 1));
    $("step").value = 0;
    show();
  }

  function show() {
    $("twin-pane").hidden = !$("twin").value;
    draw($("pane"), current());
    if ($("twin").value) draw($("twin-pane"), episodes[$("twin").value]);
  }

  function draw(pane, own) {
    if (!own) return pane.replaceChildren(element("p", "No logged match fits.", "note"));
    const turns = turnsOf(own), index = Math.min(Number($("step").value), turns.length - 1), turn = turns[index];
    if (!turn) return pane.replaceChildren(element("p", "This seat was never asked anything.", "note"));
    const referee = $("view").value === REFEREE, dialogue = element("div", "", "dialogue");
    const who = ({seat}) => `seat ${seat}, ${own.roles[seat]}${own.players[seat] === own.roles[seat] ? "" : ` (${own.players[seat]})`}`;
    if (referee) dialogue.append(...turns.slice(0, index).map(past => element("div", `${who(past)}: ${past.reply}`, "message system")));
    dialogue.append(...turn.messages.slice(referee ? -1 : 0).map(([role, text]) => element("div", texts[text], `message ${role}`)));
    if (turn.reasoning) dialogue.append(element("div", `Reasoning: ${turn.reasoning}`, "message reasoning"));
    dialogue.append(element("div", turn.failure ? `Failed: ${turn.failure}` : turn.reply, "message reply"));
    pane.replaceChildren(element("h3", `${stageOf(own)}, decision ${index + 1} of ${turns.length}: ${who(turn)}`), dialogue, ...chancesOf(turn));
    if ("advantage" in turn) pane.append(element("p", `Advantage: ${figure(turn.advantage)}`));
    if (referee || index === turns.length - 1) {
      const paid = (referee ? seatsOf(own) : [turn.seat]).map(seat => `${own.roles[seat]} ${figure(own.rewards[seat])}`);
      pane.append(element("p", `Ending: ${own.ending.reason}. Rewards: ${paid.join(", ")}.`, "note"));
    }
    if (referee && Object.keys(own.details).length) {
      const details = pane.appendChild(element("details"));
      details.append(element("summary", "Details"), element("div", JSON.stringify(own.details, null, 1), "message"));
    }
    dialogue.scrollTop = dialogue.scrollHeight;
  }

  function chancesOf(turn) {
    return turn.chances.toSorted((a, b) => b[1] - a[1]).slice(0, 12).map(([options, chance]) => {
      const row = element("div", "", "chance"), names = options.slice(0, 4).join(" / ") + (options.length > 4 ? " / ..." : "");
      row.append(element("span", names), Object.assign(element("progress"), {value: chance}), element("span", `${(100 * chance).toFixed(1)}%`));
      return row;
    });
  }

  function move(by) {
    $("step").value = Number($("step").value) + by;
    show();
  }

  fill($("stage"), choices(episodes.map(stageOf)), stageOf(episodes.at(-1)));
  fill($("role"), choices(episodes.flatMap(own => own.turns.map(turn => own.roles[turn.seat])).sort()));
  fill($("outcome"), choices(episodes.map(own => own.ending.reason)));
  for (const id of ["stage", "role", "outcome"]) $(id).onchange = filterMatches;
  $("match").onchange = chooseMatch;
  $("view").onchange = $("twin").onchange = restart;
  $("step").oninput = show;
  $("back").onclick = () => move(-1);
  $("next").onclick = () => move(1);
  filterMatches();
})();
