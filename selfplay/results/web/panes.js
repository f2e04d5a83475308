"use strict";
// One match at one step: a decision, or the end, whose index follows the last decision's. `seat` is null for the referee.
const PANES = (() => {
  const {texts} = DATA.replays;
  const RESULTS = {lost: "failed", won: "succeeded"};
  const {figure, flags, line, message} = EXCHANGE;
  const stageOf = own => own.stage === "round" ? `round ${own.round}` : own.stage.replace("_", " ");
  const seatsOf = own => own.roles.map((_, seat) => seat).filter(seat => own.players[seat]);
  const turnsOf = (own, seat) => [...own.turns.keys()].filter(index => seat === null || own.turns[index].seat === seat);
  const stepsOf = (own, seat) => [...turnsOf(own, seat), own.turns.length];
  const newsOf = turn => turn.news ?? turn.messages.slice(-1);

  function board(own, events, seat) {
    const data = events.map(event => event.data ?? {}), sizes = data.find(item => item.quest_sizes)?.quest_sizes;
    if (!sizes) return [];
    const quests = data.filter(item => "lost" in item), track = element("div", "", "track");
    track.append(...sizes.map((size, index) => {
      const state = !quests[index] ? "" : quests[index].lost ? "lost" : "won";
      return element("span", `${index + 1}: ${RESULTS[state] ?? `${size} go`}`, `quest ${state}`);
    }));
    const votes = data.filter(item => item.vote).map(item => item.vote), table = element("table", "", "votes");
    const seats = own.roles.map((role, number) => seat === null || seat === number ? `${number} ${role}` : `${number}`);
    table.insertRow().append(...["quest", "leader", ...seats, "team"].map(text => element("th", text)));
    for (const {quest, leader, team, ballots, sent} of votes) {
      const cells = ballots.map((yes, number) => element("td", yes ? "yes" : "no", `${yes ? "yes" : "no"} ${team.includes(number) ? "aboard" : ""}`));
      table.insertRow().append(element("td", quest), element("td", leader), ...cells, element("td", sent ? "goes" : "rejected"));
    }
    table.createCaption().textContent = "Votes. The team's seats are underlined.";
    return votes.length ? [track, scrolling(table, "Votes")] : [track];
  }

  function reply(turn) {
    const text = turn.failure ? `Failed: ${turn.failure}` : turn.reply, kind = `reply${turn.marks.length ? " odd" : ""}`;
    const said = (text.trim() || !turn.calls) && element("div", text.trim() ? text : "(empty)", `message ${kind}`);
    return [said, turn.calls && message("calls", turn.calls, `${kind} call`), ...flags(turn), ...(turn.results ?? []).map(told)].filter(Boolean);
  }

  function told([role, text, name]) {
    return ["tool", "call", "note"].includes(role) ? line({role, content: texts[text], name: texts[name]}) : element("div", texts[text], `message ${role}`);
  }

  function earlier(own, past) {
    const results = lines => lines.filter(([role]) => role === "tool").map(told), marks = past.marks.map(mark => ` [${mark}]`).join("");
    const said = [(past.reply.trim() || !past.calls) && `: ${past.reply}`, past.calls && ` calls: ${past.calls}`].filter(Boolean);
    return [...results(newsOf(past)), ...said.map(text => element("div", `${who(own, past)}${text}${marks}`, "message system")), ...results(past.results ?? [])];
  }

  function chances(turn) {
    return turn.chances.toSorted((a, b) => b[1] - a[1]).slice(0, 12).map(([options, chance]) => {
      const row = element("div", "", "chance"), names = options.slice(0, 4).join(" / ") + (options.length > 4 ? " / ..." : "");
      row.append(element("span", names), Object.assign(element("progress"), {value: chance}), element("span", `${(100 * chance).toFixed(1)}%`));
      return row;
    });
  }

  // The referee also sees what is still to come, so that a whole match reads at a glance.
  function story(events, index, until, jump) {
    const box = element("div", "", "story");
    for (const event of events) {
      const when = event.turn > until ? " later" : event.turn > index ? " now" : "";
      const line = box.appendChild(element("div", texts[event.text], `event${event.seats ? " secret" : ""}${when}`));
      if (jump) line.onclick = () => jump(Math.max(0, event.turn - 1));
    }
    return focusable(box, "What happened");
  }

  function who(own, {seat}) {
    return `seat ${seat}, ${own.roles[seat]}${own.players[seat] === own.roles[seat] ? "" : ` (${own.players[seat]})`}`;
  }

  // A game that narrates nothing is told by its earlier replies.
  function dialogue(own, index, seat) {
    const box = element("div", "", "dialogue"), turn = own.turns[index];
    if (seat === null && !own.events.length) {
      box.append(...own.turns.slice(0, index).flatMap(past => earlier(own, past)));
    }
    box.append(...(seat === null ? newsOf(turn) : turn.messages).map(told));
    if (turn.reasoning) box.append(element("div", `Reasoning: ${turn.reasoning}`, "message reasoning"));
    box.append(...reply(turn));
    return focusable(box, "Prompt and reply");
  }

  function ending(own, seat) {
    const penalty = number => own.unreadable[number] && !own.rewards[number].includes("penalty") ? " (with a penalty for unreadable replies)" : "";
    const paid = (seat === null ? seatsOf(own) : [seat]).map(number => `${own.roles[number]} ${own.rewards[number]}${penalty(number)}`);
    return element("p", `Ending: ${own.ending.reason}. Rewards: ${paid.join(", ")}.${own.failure ? ` The reward failed: ${own.failure}` : ""}`, "ending");
  }

  // At a decision a seat is shown only what it knew then. The referee is also shown what came of it.
  function draw(pane, own, index, seat, jump) {
    const turns = turnsOf(own, seat), turn = own.turns[index], until = seat === null ? index + 1 : index;
    const events = own.events.filter(event => seat === null || (event.turn <= until && (!event.seats || event.seats.includes(seat))));
    const title = turn ? `decision ${turns.indexOf(index) + 1} of ${turns.length}: ${who(own, turn)}` : "the end";
    const played = element("p", [own.play && `${own.play} play`, turn && momentOf(own, index)].filter(Boolean).join("; "), "note played");
    pane.replaceChildren(element("h3", `${stageOf(own)}, ${title}`), played);
    if (!turn) pane.append(ending(own, seat));
    if (!turns.length) pane.append(element("p", "This seat was never asked anything.", "note"));
    if (events.length) pane.append(story(events, index, until, jump));
    if (turn || (!own.events.length && turns.length)) pane.append(dialogue(own, turn ? index : turns.at(-1), seat));
    if (turn && "tools" in turn) {
      const offered = pane.appendChild(element("details", "", "tools"));
      offered.append(element("summary", "Tools on offer"), element("div", texts[turn.tools], "message call"));
    }
    if (turn) pane.append(...chances(turn));
    if (turn && "advantage" in turn) pane.append(element("p", `Advantage: ${figure(turn.advantage)}`));
    pane.append(...board(own, events.filter(event => event.turn <= until), seat));
    if (seat === null && turn) pane.append(ending(own, seat));
    if (seat === null && Object.keys(own.details).length) {
      const details = pane.appendChild(element("details"));
      details.append(element("summary", "Details"), element("div", JSON.stringify(own.details, null, 1), "message"));
    }
    const [told, said] = [".story", ".dialogue"].map(name => pane.querySelector(name));
    if (said) said.scrollTop = said.scrollHeight;
    if (told) told.scrollTop = ([...told.querySelectorAll(":not(.later)")].at(-1)?.offsetTop ?? 0) - told.clientHeight / 2;
  }

  function momentOf(own, index) {
    return own.events.findLast(event => event.moment && event.turn <= index)?.moment ?? "";
  }

  return {draw, momentOf, seatsOf, stageOf, stepsOf, turnsOf};
})();
