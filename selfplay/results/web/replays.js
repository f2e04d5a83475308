"use strict";
// The viewer's controls. Its state is a match, a view, a step of that match, and perhaps a second match beside it.
(() => {
  const {episodes, thinned} = DATA.replays, {draw, momentOf, seatsOf, stageOf, stepsOf, turnsOf} = PANES;
  const $ = id => document.getElementById(id);
  $("replays").hidden = !episodes.length && !thinned;
  $("viewer").hidden = !episodes.length;
  $("thinned").hidden = !thinned;
  if (!episodes.length) return;

  const REFEREE = "referee";
  const choices = values => [["", "any"], ...[...new Set(values)].map(value => [value])];
  const current = () => episodes[$("match").value];
  const viewer = () => $("view").value === REFEREE ? null : Number($("view").value);
  let position = 0;

  function describe(own) {
    const sides = Map.groupBy(seatsOf(own), seat => own.players[seat]);
    const players = [...sides].map(([player, seats]) => `${player} as ${[...new Set(seats.map(seat => own.roles[seat]))].join(", ")}`);
    const how = [stageOf(own), own.held_out ? "held out" : "training", own.play].filter(Boolean);
    return `${how.join(", ")}: ${players.join("; ")} (${own.ending.reason})`;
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
    position = 0;
  }

  // A seat that is not deciding at `position` shows its decision of the same moment, or else its next step.
  function shownTurn(own) {
    const turns = turnsOf(own, viewer()), moment = momentOf(own, position), end = own.turns.length;
    if (position >= end) return end;
    const next = turns.find(index => index >= position), sameMoment = turns.findLast(index => moment && momentOf(own, index) === moment);
    return next !== undefined && (momentOf(own, next) === moment || sameMoment === undefined) ? next : sameMoment ?? end;
  }

  // Two decisions correspond if one seat makes them at the same moment. Without moments, they must also offer the same options.
  function counterpart(own, index, other) {
    if (index === own.turns.length) return other.turns.length;
    const hasMoments = [own, other].every(match => match.events.some(event => event.moment));
    const kind = (match, turn) => hasMoments ? momentOf(match, turn) : match.turns[turn].form;
    const alike = match => turnsOf(match, own.turns[index].seat).filter(turn => kind(match, turn) === kind(own, index));
    const same = alike(other)[alike(own).indexOf(index)];
    return same ?? (hasMoments ? turnsOf(other, viewer()).find(turn => kind(other, turn) === kind(own, index)) : undefined);
  }

  function show() {
    const own = current(), twin = episodes[$("twin").value], index = own && shownTurn(own);
    const note = (pane, text) => pane.replaceChildren(element("p", text, "note"));
    $("twin-pane").hidden = !twin;
    $("link").hidden = !own;
    if (index === undefined) return note($("pane"), $("match").length ? "Choose a match." : "No logged match fits.");
    const steps = stepsOf(own, viewer());
    Object.assign($("step"), {max: steps.length - 1, value: steps.indexOf(index)});
    draw($("pane"), own, index, viewer(), turn => update(() => position = turn));
    const beside = twin && counterpart(own, index, twin);
    if (beside !== undefined) draw($("twin-pane"), twin, beside, viewer());
    else if (twin) note($("twin-pane"), `At ${stageOf(twin)} the match went otherwise, and had no such decision. Its ending: ${twin.ending.reason}.`);
    $("link").href = `#${new URLSearchParams({match: own.id, view: $("view").value, turn: position, ...twin && {twin: twin.id}})}`;
  }

  function update(change) {
    change();
    $("lost").hidden = true;
    show();
    if (current()) history.replaceState(null, "", $("link").href);
  }

  function goTo(step) {
    const steps = current() ? stepsOf(current(), viewer()) : [];
    position = steps[Math.max(0, Math.min(step, steps.length - 1))] ?? 0;
  }

  // An id is a file of episodes, a place in it, and a digest of the match. Older links have no digest.
  function indexOf(id) {
    return episodes.findIndex(own => own.id === id || own.id.split(".")[0] === id);
  }

  function whereIs(id) {
    const [, file, place] = id.match(/^((?:eval|train)-[\w-]+)-(\d+)(?:\.\w+)?$/) ?? [];
    if (!file) return "is none of this run's.";
    if (indexOf(`${file}-${place}`) >= 0) return "is not in this page, which has another in its place: the stage was played again, or this is another run.";
    return `is not in this page, which holds a sample. If the run still keeps it, it is match ${Number(place) + 1} of episodes/${file}.jsonl.`;
  }

  function followLink() {
    const link = new URLSearchParams(location.hash.slice(1)), [match, twin] = ["match", "twin"].map(key => indexOf(link.get(key)));
    const choose = (id, value) => [...$(id).options].some(option => option.value === String(value)) && ($(id).value = value);
    if (!link.has("match")) return;
    $("role").value = $("outcome").value = "";
    if (match >= 0) choose("stage", stageOf(episodes[match]));
    filterMatches();
    $("match").value = match;
    chooseMatch();
    choose("view", link.get("view"));
    choose("twin", twin);
    position = Math.max(0, parseInt(link.get("turn")) || 0);
    show();
    const lost = match < 0 ? `The linked match ${whereIs(link.get("match"))}` : link.has("twin") && twin < 0 ? `The match beside it ${whereIs(link.get("twin"))}` : "";
    Object.assign($("lost"), {textContent: lost, hidden: !lost});
    $("replays").scrollIntoView();
  }

  fill($("stage"), choices(episodes.map(stageOf)), stageOf(episodes.at(-1)));
  fill($("role"), choices(episodes.flatMap(own => own.turns.map(turn => own.roles[turn.seat])).sort()));
  fill($("outcome"), choices(episodes.map(own => own.ending.reason)));
  for (const id of ["stage", "role", "outcome"]) $(id).onchange = () => update(filterMatches);
  $("match").onchange = () => update(chooseMatch);
  $("view").onchange = $("twin").onchange = () => update(() => {});
  $("step").oninput = () => update(() => goTo(Number($("step").value)));
  for (const [id, by] of [["back", -1], ["next", 1], ["end", Infinity]]) $(id).onclick = () => update(() => goTo(Number($("step").value) + by));
  window.onhashchange = followLink;
  filterMatches();
  show();
  followLink();
})();
