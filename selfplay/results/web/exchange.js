"use strict";
// One side of a case, opened: where it was played, its exchange, and what each part of the reward paid.
const EXCHANGE = (() => {
  const figure = value => String(Number(value?.toPrecision(3)));
  const signed = value => `${value > 0 ? "+" : ""}${figure(value)}`;
  const partName = ({name, penalty}) => penalty && !/penalty/i.test(name) ? `${name} penalty` : name;
  const flags = turn => turn.marks.map(mark => element("div", `${mark}: ${DATA.marks[mark]}`, "flag"));

  function placeOf({stage, split, step, phase}) {
    return [stage, split === "train" ? `training step ${step}` : split, split !== "train" && phase && `after the phase ${phase}`].filter(Boolean).join(", ");
  }

  function message(speaker, text, kind) {
    const box = element("div", "", `message ${kind}`);
    box.append(element("div", speaker, "speaker"), element("div", text.trim() ? text : "(empty)", "text"));
    return box;
  }

  function line({role, content, name}) {
    if (role === "note") return element("p", content, "note");
    return message(role === "tool" ? `${name} returns` : {user: "prompt", assistant: "earlier reply", call: "earlier call"}[role] ?? role, content, role);
  }

  // Another role's prompts are left out but for its tools' results, and so is its reply where that is this role's next prompt.
  function messages(side, role) {
    const prompts = new Set(side.exchange.filter(turn => turn.role === role).flatMap(turn => turn.prompt.map(({content}) => content)));
    return side.exchange.flatMap((turn, index) => {
      const isOwn = turn.role === role, gap = side.turns_left_out && index === side.exchange.length / 2;
      const isRepeated = !isOwn && prompts.has(turn.reply.trim()) && !turn.marks.length, kind = isOwn ? `reply${turn.marks.length ? " odd" : ""}` : "other";
      return [
        gap && element("p", `${side.turns_left_out} turns are left out here.`, "note"),
        ...turn.prompt.filter(({role}) => isOwn || role === "tool").map(line),
        turn.reasoning && message(`${turn.role} reasons`, turn.reasoning, "reasoning"),
        !isRepeated && (turn.reply.trim() || !turn.calls) && message(`${turn.role} replies`, turn.reply, kind),
        turn.calls && message(`${turn.role} calls`, turn.calls, `${kind} call`),
        ...flags(turn),
        ...turn.results.map(line),
      ].filter(Boolean);
    });
  }

  function parts(side) {
    const table = element("table", "", "parts");
    table.createTHead().insertRow().append(...["reward part", "value", "weight", "paid"].map(text => Object.assign(element("th", text), {scope: "col"})));
    const body = table.createTBody();
    for (const part of side.parts) body.insertRow().append(...[partName(part), figure(part.value), figure(part.weight), signed(part.paid)].map(text => element("td", text)));
    table.createTFoot().insertRow().append(...["reward", "", "", figure(side.reward)].map(text => element("td", text)));
    return table;
  }

  function draw(title, side, role) {
    const pane = element("div"), facts = [side.player !== role && `played by ${side.player}`, title && placeOf(side), side.tokens !== null && `${side.tokens} ${side.tokens === 1 ? "token" : "tokens"}`, side.advantage !== null && `advantage ${signed(side.advantage)}`];
    pane.append(element("h3", title || placeOf(side)), element("p", facts.filter(Boolean).join("; "), "note"), ...messages(side, role));
    if (side.failure) pane.append(element("p", `Failure: ${side.failure}`, "warning"));
    pane.append(parts(side));
    return pane;
  }

  return {draw, figure, flags, line, message, partName, placeOf, signed};
})();
