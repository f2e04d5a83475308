"""A run's logged episodes, thinned and packed for the replay viewer."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, TypeVar

from selfplay.runs.folder import Row, RunFolder

MAX_ROUNDS, MAX_EPISODES_A_FILE, MAX_BYTES = 12, 12, 6_000_000
_TURN_BYTES = 150

T = TypeVar("T")


def episodes_name(stage: str, round_number: int) -> str:
    return f"eval-round-{round_number:04d}" if stage == "round" else f"eval-{stage}"


def _spread(items: Sequence[T], count: int) -> list[T]:
    """Evenly, with the first and the last."""
    return (
        [items[round(step * (len(items) - 1) / (count - 1))] for step in range(count)]
        if len(items) > count
        else [*items]
    )


def pack_replays(run: RunFolder) -> dict[str, Any]:
    """Prompts repeat, so each distinct text is stored once, and a turn holds its number."""
    names = {file.stem for file in run.path.glob("episodes/*.jsonl")}
    rounds = _spread(sorted({name.rpartition("-")[2] for name in names if "-round-" in name}), MAX_ROUNDS)
    stages = ["eval-start", "eval-warm_start", "eval-evaluate"]
    # The last round comes next, so that it is there even if space runs out.
    stages += [f"{kind}-round-{number}" for number in (*rounds[-1:], *rounds[:-1]) for kind in ("eval", "train")]
    texts: dict[str, int] = {}
    episodes, size, thinned = [], 0, bool(names - set(stages))
    for name in filter(names.__contains__, stages):
        logged = list(enumerate(run.episodes(name)))
        thinned |= len(logged) > MAX_EPISODES_A_FILE
        for place, episode in _spread(logged, MAX_EPISODES_A_FILE):
            if size > MAX_BYTES:
                break
            known = len(texts)
            episodes.append(_packed(episode, name, place, texts))
            size += sum(map(len, islice(texts, known, None)))
            size += sum(_TURN_BYTES + 10 * len(turn["messages"]) for turn in episode["turns"])
    episodes.sort(key=lambda episode: (episode["round"], episode["stage"] != "start", episode["held_out"]))
    return {"episodes": episodes, "texts": list(texts), "thinned": thinned or size > MAX_BYTES}


def _packed(episode: Row, name: str, place: int, texts: dict[str, int]) -> Row:
    def turn_of(turn: Row) -> Row:
        kept = {key: turn[key] for key in ("seat", "reply", "reasoning", "failure", "advantage") if key in turn}
        messages = [[message["role"], texts.setdefault(message["content"], len(texts))] for message in turn["messages"]]
        return kept | {
            "messages": messages,
            "chances": [[options, round(p, 4)] for options, p in turn.get("chances", ())],
        }

    held_out = name.startswith("eval")
    return {
        "stage": episode.get("stage", "evaluate"),
        "round": episode.get("round", 0),
        "held_out": held_out,
        "deal": f"{episode['seed']}/{place}" if held_out else None,  # every stage is tested on the same deals
        **{key: episode[key] for key in ("roles", "players", "rewards", "ending", "details")},
        "turns": list(map(turn_of, episode["turns"])),
    }
