"""The transcript view: the whole network, JSON actions, and each result in a growing chat."""

from collections.abc import Iterable

from selfplay.core.decision import Messages, chat
from selfplay.core.forms import Schema
from selfplay.core.schemas import Json, compact, one_of, record
from selfplay.games.recalltrace.casebook import EVERYONE, LAB_STEPS, Action, Casebook
from selfplay.games.recalltrace.interventions import KINDS, Intervention
from selfplay.games.recalltrace.network import Network

_RULES = (
    "You run a product recall. Some recalled stock is disguised, and some harmless stock looks doubtful. Isolate the "
    'unsafe lots and no others. Reply with one JSON action, as in {"type":"inspect_node","node_id":"n1"}. Types: '
    "inspect_node(node_id), trace_lot(lot_id), cross_reference(lot_id), "
    f"request_lab_test(node_id, lot_id; {LAB_STEPS} steps), quarantine(node_id, lot_id, optional quantity), "
    f"notify(node_id or {EVERYONE}), finalize."
)


def action_form(book: Casebook) -> Schema:
    node, lot = one_of(book.regions), one_of(sorted({book.recalled, *(lot for _, lot in book.stock)}))

    def action(name: str, optional: Iterable[str] = (), **fields: Json) -> Json:
        rationale = {"type": "string", "maxLength": 80}
        return record({"type": {"const": name}, **fields, "rationale": rationale}, [*optional, "rationale"])

    actions = [
        action("inspect_node", node_id=node),
        action("trace_lot", lot_id=lot),
        action("cross_reference", ["node_id"], node_id=node, lot_id=lot),
        action("request_lab_test", node_id=node, lot_id=lot),
        action(
            "quarantine",
            ["quantity"],
            node_id=node,
            lot_id=lot,
            quantity={"type": "integer", "minimum": 1, "maximum": 999},
        ),
        action("notify", node_id=one_of([*book.regions, EVERYONE])),
        action("finalize"),
    ]
    return Schema.of({"anyOf": actions})


def action_text(action: Action) -> str:
    return compact({field: value for field, value in action._asdict().items() if value is not None})


def plan_form(network: Network) -> Schema:
    targets = one_of(network.targets())
    plans = [
        record({"intervention_type": {"const": name}, "target_node": targets, "num_hops": one_of(kind.hops)})
        for name, kind in KINDS.items()
    ]
    return Schema.of({"anyOf": plans})


def plan_text(move: Intervention) -> str:
    return compact({"intervention_type": move.kind, "target_node": move.target, "num_hops": move.hops})


def render_investigator(book: Casebook, limit: int) -> Messages:
    """The stock list has no quantities, since the shares of a split consignment would stand out in it."""
    lines = [f"Recalled: {book.recalled}. You have {limit} steps. Stock:"]
    for node, region in book.regions.items():
        lots = ", ".join(lot for place, lot in book.stock if place == node)
        lines.append(f"{node} ({region}): {lots}")
    turns = ["\n".join(lines)]
    for action, result, steps_left in book.log:
        turns += [action_text(action), f"{result} Steps left: {steps_left}."]
    return chat(_RULES, *turns)


def render_adversary(network: Network) -> Messages:
    kinds = ", ".join(f"{name} ({kind.hops[0]} or {kind.hops[1]})" for name, kind in KINDS.items())
    rules = (
        "Hide recalled stock from an investigator. Reply in JSON with intervention_type, target_node and num_hops. "
        f"Types and their hops: {kinds}."
    )
    holders = " ".join(sorted(holding.node for holding in network.holdings if holding.unsafe))
    lines = [
        f"{n} ({own}) ships to {' '.join(sorted(network.children[n])) or 'nobody'}"
        for n, own in network.regions.items()
    ]
    return chat(rules, "\n".join([*lines, f"Recalled stock is at {holders}. Targets: {' '.join(network.targets())}"]))
