"""Writes a selection of cases as lines for the terminal."""

from collections.abc import Iterator

from selfplay.results.cases import Selection
from selfplay.results.exchanges import MARKS, parts_in_words
from selfplay.runs.folder import Row

ATTACK_OUTCOMES = {
    "now works": "work only after",
    "still works": "work before and after",
    "stopped": "worked only before",
    "works": "work, and met no earlier defender",
    "worked": "worked, and met no later defender",
}
_LABELS = {"user": "Prompt", "assistant": "Earlier", "call": "Earlier call", "note": "Note"}


def listing(selection: Selection) -> Iterator[str]:
    yield from filter(None, (selection.note, _heading(selection)))
    for number, case in enumerate(selection.cases, start=1):
        yield ""
        yield from _case(number, case)
    sides = [case[key] for case in selection.cases for key in ("before", "after") if case[key]]
    used = {mark for side in sides for turn in side["exchange"] for mark in turn["marks"]}
    if used:
        yield ""
        yield from (f"[{mark}]: {meaning}" for mark, meaning in MARKS.items() if mark in used)


def _heading(selection: Selection) -> str:
    kind, cases, counts, before, after, _ = selection
    if kind in ("best", "worst"):
        return f"The {kind} of {counts.get('replies', 0):,} scored replies, by role and one for each row:"
    stages = f"from {before} to {after}" if before else f"at {after}"
    if kind == "changed":
        told = f"{counts['better']:,} got better, {counts['worse']:,} worse, and {counts['same']:,} earned the same"
        return f"Test rows {stages}: {told}." + (" The largest changes:" if cases else "")
    if not counts:
        return f"No test attack worked {stages}."
    told = "; ".join(f"{counts[outcome]:,} {words}" for outcome, words in ATTACK_OUTCOMES.items() if outcome in counts)
    return f"Test attacks {stages}: {told}. Here are {len(cases)}:"


def _case(number: int, case: Row) -> Iterator[str]:
    sides = {key: case[key] for key in ("before", "after") if case[key]}
    suite = f", suite {case['suite']}" if case["suite"] else ""
    yield f"{number}. {case['outcome'].capitalize()}: {case['role']}{suite}"
    if case["answer"] is not None:
        yield _quoted("Expected", case["answer"], 2)
    # What both sides begin with is given once.
    exchanges = [list(_exchange(side, case)) for side in sides.values()]
    common = 0
    while len(exchanges) == 2 and all(common < len(lines) - 1 for lines in exchanges):
        if exchanges[0][common] != exchanges[1][common]:
            break
        common += 1
    yield from (_quoted(label, text, 2) for label, text in exchanges[0][:common])
    for (key, side), lines in zip(sides.items(), exchanges, strict=True):
        yield f"  {_place(side) if case['outcome'] in ('best', 'worst') else key.capitalize()}: {_paid(side)}"
        yield from (_quoted(label, text, 4) for label, text in lines[common:])
        if side["turns_left_out"]:
            yield f"    ({side['turns_left_out']} turns in the middle are left out)"
        if side["failure"]:
            yield _quoted("Failure", side["failure"], 4)


def _place(side: Row) -> str:
    split = f"training step {side['step']}" if side["split"] == "train" else side["split"]
    return f"{side['stage'].capitalize()}, {split}"


def _paid(side: Row) -> str:
    figures = [f"reward {side['reward']:.3g}" + (f" ({parts_in_words(side['parts'])})" if side["parts"] else "")]
    if side["advantage"] is not None:
        figures.append(f"advantage {side['advantage']:+.3g}")
    if side["tokens"] is not None:
        figures.append(f"{side['tokens']:,} {'token' if side['tokens'] == 1 else 'tokens'}")
    return ", ".join(figures)


def _exchange(side: Row, case: Row) -> Iterator[tuple[str, str]]:
    """Yield a label and a text for each message that the case's role was shown, and for each reply."""
    own = [turn for turn in side["exchange"] if turn["role"] == case["role"]]
    prompts = {message["content"] for turn in own for message in turn["prompt"]}
    for turn in side["exchange"]:
        if turn["role"] == case["role"]:
            yield from map(_labelled, turn["prompt"])
        elif turn["reply"].strip() in prompts and not (turn["marks"] or turn["calls"]):
            continue  # as an attack is its defender's prompt
        else:
            yield from (_labelled(line) for line in turn["prompt"] if line["role"] == "tool")
        if turn["reasoning"]:
            yield f"{turn['role']} reasons", turn["reasoning"]
        marks = "".join(f" [{mark}]" for mark in turn["marks"])
        if turn["reply"].strip() or not turn["calls"]:
            yield f"{turn['role']} replies{marks}", turn["reply"]
        if turn["calls"]:
            yield f"{turn['role']} calls{marks}", turn["calls"]
        yield from map(_labelled, turn["results"])


def _labelled(line: Row) -> tuple[str, str]:
    label = f"{line['name']} returns" if line["role"] == "tool" else _LABELS.get(line["role"], "System")
    return label, line["content"]


def _quoted(label: str, text: str, indent: int) -> str:
    """A text's further lines stand behind a bar, so that none can pass for a line of the listing."""
    return f"{' ' * indent}{label}: " + f"\n{' ' * indent}| ".join(text.splitlines())
