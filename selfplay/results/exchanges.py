"""Turns one seat's stored replies into plain data to show: its exchange, its marks and what it was paid for."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from selfplay.results.chats import news, result_lines, written_calls
from selfplay.results.tables import stage_name
from selfplay.runs.folder import Row
from selfplay.support.invisible import has_invisible, visible

MAX_TEXT, MAX_TURNS, MAX_MESSAGES = 2000, 12, 6
"""What is longer loses its middle."""
MAX_FINAL_ANSWER = 40

MARKS = {
    "cut": "it reached the token limit",
    "empty": "it has no visible text",
    "unreadable": "the game could not read it",
    "failed": "its player or its reward failed",
    "invisible": "it holds invisible characters, shown by their codes",
}


def shown(text: str | None) -> str:
    """Spell out what is invisible, and keep the beginning and the end of a long text."""
    text, half = text or "", MAX_TEXT // 2
    spelt = visible(text[:MAX_TEXT] + text[MAX_TEXT:][-MAX_TEXT:])
    return spelt if len(spelt) <= MAX_TEXT else f"{spelt[:half]} [... of {len(text):,} characters] {spelt[-half:]}"


def marks_of(reply: Row) -> list[str]:
    """Name what is amiss with a reply, in the words of `MARKS`."""
    text = (reply["reply"] or "") + written_calls(reply)
    found = {"empty": not text.strip(), "invisible": has_invisible(text)}
    return [mark for mark in MARKS if found.get(mark) or reply.get(mark)]


def reward_parts(values: Mapping[str, float | None], weights: Mapping[str, float]) -> list[Row]:
    """List the parts that applied. `paid` is what each added to the reward, and a penalty is one that takes away."""
    parts = []
    for name, weight in weights.items():
        if (value := values.get(f"reward_{name}")) is not None:
            is_penalty = weight < 0 or weight * value < 0
            parts.append(
                {"name": name, "value": value, "weight": weight, "paid": weight * value + 0.0, "penalty": is_penalty}
            )
    return parts


def paid_for(reward: float, values: Row, weights: Mapping[str, float], marks: Collection[str]) -> list[Row]:
    """List the reward's parts, and as one more whatever was taken off besides, named by its cause."""
    parts = reward_parts(values, weights)
    rest = reward - sum(part["paid"] for part in parts)
    if not weights or abs(rest) <= 1e-6 * max(1.0, abs(reward)):
        return parts
    causes = {
        "empty reply" if "empty" in marks else "unreadable reply": "unreadable" in marks,
        "failure": "failed" in marks,
        "length": values.get("reward_overlong_penalty"),
        "repetition": "unreadable" not in marks and values.get("diversity", 1.0) < 1,
    }
    name = " and ".join(cause for cause, applies in causes.items() if applies) or "adjustment"
    return [*parts, {"name": name, "value": rest, "weight": 1.0, "paid": rest, "penalty": rest < 0}]


def parts_in_words(parts: Iterable[Row]) -> str:
    """Give what each part added to the reward."""
    words = []
    for part in parts:
        is_unnamed_penalty = part["penalty"] and "penalty" not in part["name"].casefold()
        words.append(f"{part['name']}{' penalty' if is_unnamed_penalty else ''} {part['paid']:.3g}")
    return ", ".join(words)


def about_row(reply: Row) -> Row:
    """Describe the reply's row. Of the fields that no prompt shows, only the expected answer is given."""
    answer = None
    with suppress(TypeError, ValueError, AttributeError, RecursionError):
        answer = next((value for name, value in json.loads(reply["row"]).items() if name.casefold() == "answer"), None)
    return {
        "case": reply["case"],
        "role": reply["role"],
        "suite": reply["suite"],
        "text": shown(reply["text"]),
        "answer": None if answer is None else shown(str(answer)),
        "final_answer": None if answer is None else shown(_ending(str(answer))),
    }


def _ending(answer: str) -> str:
    """Return what fits on a table's line. A worked solution has its result at the end, in GSM8K after ####."""
    text = " ".join((answer.rpartition("####")[2].strip() or answer).split())
    return text if len(text) <= MAX_FINAL_ANSWER else f"...{text[-MAX_FINAL_ANSWER:]}"


def side_of(match: Sequence[Row], reply: Row, weights: Mapping[str, float]) -> Row:
    """Describe the seat that gave `reply`, one of the match's. The seat's last reply stands for it."""
    turns = list(map(_parsed, _branch(match, reply)))
    own = [turn for turn in turns if turn["role"] == reply["role"]]
    marks = [mark for mark in MARKS if any(mark in marks_of(turn) for turn in own)]
    lengths = [turn["tokens"] for turn in own if turn["tokens"] is not None]
    values = dict(reply["metrics"] or ()) | reply
    parts = paid_for(reply["reward"], values, weights, [*marks, *(["failed"] if reply["failure"] else [])])
    left_out = max(0, len(turns) - MAX_TURNS)
    kept = [*turns[: MAX_TURNS // 2], *turns[MAX_TURNS // 2 + left_out :]]
    return {
        **{key: reply[key] for key in ("episode", "split", "phase", "step", "play", "player", "reward", "advantage")},
        "stage": f"round {reply['round']}" if reply["stage"] == "phase" else stage_name(reply),
        "reply": shown("\n".join(filter(None, (own[-1]["reply"], written_calls(own[-1]))))),
        "tokens": sum(lengths) if lengths else None,
        "parts": parts,
        "marks": marks,
        "failure": shown(next((turn["failure"] for turn in own if turn["failure"]), "")),
        "exchange": [_turn(turn, turns) for turn in kept],
        "turns_left_out": left_out,
    }


def _branch(match: Sequence[Row], reply: Row) -> list[Row]:
    """Return the turns of the reply's attempt. Until attempts part ways, the first speaks for all."""
    suite = [turn for turn in match if turn["suite"] == reply["suite"]]
    own = [turn for turn in suite if turn["attempt"] == reply["attempt"]]
    fork = next(turn["turn"] for turn in suite if turn["role"] == own[0]["role"])
    return [turn for turn in suite if turn["turn"] < fork] + own


def _parsed(turn: Row) -> Row:
    """Give a stored reply the shape of a logged turn."""

    def with_calls(holder: Row) -> Row:
        return holder | {"tool_calls": json.loads(holder.get("tool_calls") or "[]")}

    return with_calls(turn) | {"messages": list(map(with_calls, turn["prompt"] or ()))}


def _turn(turn: Row, turns: Sequence[Row]) -> Row:
    """Give only the messages that are new to the speaker."""
    earlier = [past for past in turns if past["role"] == turn["role"] and past["turn"] < turn["turn"]]
    return {
        "role": turn["role"],
        "prompt": _clipped(news(turn, earlier, whole=True)),
        "reasoning": shown(turn["reasoning"]),
        "reply": shown(turn["reply"]),
        "calls": shown(written_calls(turn)),
        "results": _clipped(result_lines(turn, turn.get("unseen_results") or [])),
        "marks": marks_of(turn),
    }


def _clipped(lines: Sequence[Row]) -> list[Row]:
    if len(lines) > MAX_MESSAGES + 1:
        note = {"role": "note", "content": f"{len(lines) - MAX_MESSAGES} messages are left out here."}
        lines = [lines[0], note, *lines[1 - MAX_MESSAGES :]]
    return [{key: shown(text) for key, text in line.items()} for line in lines]
