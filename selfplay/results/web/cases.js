"use strict";
// The table of cases: one list at a time, filtered, searched and sorted. A row opens to its exchanges.
(() => {
  if (!DATA.cases?.length) return;
  const {draw, figure, partName, placeOf, signed} = EXCHANGE;
  const $ = name => document.getElementById(`case-${name}`);
  const PAGE = 10, FILTERS = ["outcome", "role", "mark"];
  const TITLES = {attacks: "Attacks that worked", changed: "Rows that changed", best: "Best paid", worst: "Worst paid"};
  const OUTCOMES = {...DATA.attack_outcomes, better: "got better", worse: "got worse", same: "earned the same"};
  const WORKED = {before: ["still works", "stopped", "worked"], after: ["now works", "still works", "works"]};
  let list, order, shown;

  const sidesOf = own => [own.before, own.after].filter(Boolean);
  const marksOf = side => [...new Set([...side.marks, ...side.failure ? ["failed"] : [], ...side.parts.some(part => part.penalty && part.paid) ? ["penalty"] : []])];
  const valuesOf = (own, filter) => filter === "mark" ? sidesOf(own).flatMap(marksOf) : [own[filter]];
  const turnTexts = turn => [...[...turn.prompt, ...turn.results].map(({content}) => content), turn.reasoning, turn.reply, turn.calls];
  const textOf = own => own.searched ??= [own.text, own.answer, own.attack, ...sidesOf(own).flatMap(side => [side.failure, ...side.exchange.flatMap(turnTexts)])].join("\n").toLowerCase();
  const count = number => number.toLocaleString("en");

  function subject(own) {
    const button = Object.assign(element("button", "", "opener"), {ariaExpanded: "false"});
    button.append(element("span", (own.attack ?? own.text).trim() || "(empty)", "preview"));
    const hasRoles = list.cases.some(other => other.role !== own.role);
    const facts = [hasRoles && own.role, own.suite && `suite ${own.suite}`, own.answer !== null && `expected: ${own.final_answer}`].filter(Boolean);
    return [button, element("div", facts.join("; "), "note preview")];
  }

  function reply(side, verdict) {
    if (!side) return [element("span", "not played", "note")];
    const paid = side.parts.map(part => `${partName(part)} ${figure(part.paid)}`).join(", "), line = element("div", "", "note paid");
    line.append(element("strong", verdict ?? `reward ${figure(side.reward)}`), paid ? ` (${paid}) ` : " ", ...marksOf(side).flatMap(mark => [element("span", mark, "mark"), " "]));
    return [element("div", side.reply.trim() || "(empty)", "preview said"), line];
  }

  // A column is its title, what its cells hold, and what it sorts by.
  function columns() {
    const first = title => [title, subject, own => own.attack ?? own.text];
    const outcome = ["Outcome", own => [element("span", own.outcome, `outcome ${["better", "stopped"].includes(own.outcome) ? "good" : "bad"}`)], own => own.outcome];
    const side = (title, key, verdict) => [title, own => reply(own[key], verdict?.(own, key)), own => own[key]?.reward];
    if (list.kind === "attacks") {
      const verdict = (own, key) => WORKED[key].includes(own.outcome) ? "attack worked" : "attack failed";
      return [first("Attack"), outcome, side("Defender before", "before", verdict), side("Defender after", "after", verdict)];
    }
    if (list.kind === "changed") {
      const change = own => own.after.reward - own.before.reward;
      return [first("Row"), ["Change", own => [...outcome[1](own), ` ${signed(change(own))}`], change], side("Before", "before"), side("After", "after")];
    }
    const length = ["Tokens", own => [String(own.after.tokens ?? "")], own => own.after.tokens];
    return [first("Row"), ["Played at", own => [placeOf(own.after)], own => own.after.episode], side("Reply and reward", "after"), length];
  }

  function summary() {
    const {kind, counts, before, after, cases} = list;
    if (kind === "best" || kind === "worst") return `The ${kind} ${count(cases.length)} of ${count(counts.replies ?? 0)} scored replies, in training or held out: by role, and one for each row.`;
    const stages = before ? `from ${before} (before) to ${after} (after)` : `at ${after}`, found = Object.entries(counts);
    if (!found.length) return `No test attack worked ${stages}.`;
    const total = found.reduce((sum, [outcome, number]) => sum + (outcome === "same" ? 0 : number), 0);
    const sample = cases.length < total ? ` The page lists ${count(cases.length)} of these ${count(total)}, taking each outcome in turn.` : "";
    return `Test ${kind === "attacks" ? "attacks" : "rows"} ${stages}. Those that ${found.map(([outcome, number]) => `${OUTCOMES[outcome]}: ${count(number)}`).join("; ")}.${sample}`;
  }

  function toggle(row, own) {
    const button = row.querySelector(".opener"), wasOpen = button.ariaExpanded === "true";
    button.ariaExpanded = String(!wasOpen);
    if (wasOpen) return row.nextSibling.remove();
    const opened = element("tr", "", "opened"), panes = element("div", "", "panes");
    panes.append(...[[`Before: ${list.before}`, own.before], [list.before && `After: ${list.after}`, own.after]].filter(([, side]) => side).map(([title, side]) => draw(title, side, own.role)));
    Object.assign(opened.insertCell(), {colSpan: row.cells.length}).append(panes);
    row.after(opened);
  }

  function rowOf(own) {
    const row = element("tr", "", "case");
    for (const [title, content] of columns()) {
      const cell = row.insertCell();
      cell.dataset.title = title;
      cell.append(...content(own));
    }
    // Selecting a row's text ends in a click too.
    row.onclick = event => (event.target.closest("button") || getSelection().isCollapsed) && toggle(row, own);
    return row;
  }

  function fitting() {
    const words = $("search").value.toLowerCase().split(/\s+/);
    const found = list.cases.filter(own => FILTERS.every(filter => !$(filter).value || valuesOf(own, filter).includes($(filter).value)) && words.every(word => textOf(own).includes(word)));
    if (!order) return found;
    const key = columns()[order.column][2];
    const compare = (a, b) => typeof a === "string" ? a.localeCompare(b, "en", {numeric: true}) : a - b;
    const [keyed, unkeyed] = [true, false].map(has => found.filter(own => ((key(own) ?? null) !== null) === has));
    return [...keyed.sort((a, b) => order.sign * compare(key(a), key(b))), ...unkeyed];
  }

  function extend(more) {
    const found = fitting(), rows = found.slice(shown, shown + more).map(rowOf);
    $("rows").append(...rows);
    shown += rows.length;
    $("count").textContent = found.length ? `Showing ${count(shown)} of ${count(found.length)}.` : list.cases.length ? "No listed case fits." : "";
    $("more").hidden = shown === found.length;
    return rows;
  }

  function refresh() {
    shown = 0;
    $("rows").replaceChildren();
    [...$("head").cells].forEach((cell, column) => cell.ariaSort = order?.column !== column ? null : order.sign > 0 ? "ascending" : "descending");
    extend(PAGE);
  }

  function header([title], column) {
    const cell = Object.assign(element("th"), {scope: "col"}), button = cell.appendChild(element("button", title));
    button.title = "Sort";
    button.onclick = () => {
      order = {column, sign: order?.column === column ? -order.sign : 1};
      refresh();
    };
    return cell;
  }

  function choose(chosen) {
    [list, order] = [chosen, null];
    $("summary").textContent = summary();
    for (const filter of FILTERS) {
      const values = [...new Set(list.cases.flatMap(own => valuesOf(own, filter)))].sort();
      fill($(filter), [["", "any"], ...values.map(value => [value])]);
      $(filter).parentElement.hidden = values.length < (filter === "mark" ? 1 : 2);
    }
    Object.assign($("table"), {className: list.kind, hidden: !list.cases.length});
    $("head").replaceChildren(...columns().map(header));
    refresh();
  }

  const first = DATA.cases.find(own => own.cases.length) ?? DATA.cases[0];
  for (const own of DATA.cases) {
    const choice = Object.assign(element("input"), {type: "radio", name: "cases", checked: own === first, onchange: () => choose(own)});
    $("lists").appendChild(element("label")).append(choice, ` ${TITLES[own.kind]}`);
  }
  for (const name of [...FILTERS, "search"]) $(name).oninput = refresh;
  $("more").onclick = () => extend(5 * PAGE)[0].querySelector(".opener").focus();
  choose(first);
})();
