"""Subsamples a run's logged episodes, and packs them for the report's replay viewer."""

import json
from collections import Counter
from collections.abc import Sequence
from hashlib import blake2b
from itertools import islice
from typing import Any, TypeVar

from selfplay.core.forms import Choice
from selfplay.runs.folder import Row, RunFolder
from selfplay.runs.records import records_name

MAX_ROUNDS, MAX_EPISODES_PER_FILE, MAX_BYTES = 12, 12, 6_000_000
_TURN_BYTES = 150

T = TypeVar("T")


def episodes_name(stage: str, round_number: int) -> str:
    return f"eval-{records_name(stage, round_number)}"


def _evenly_spaced(items: Sequence[T], count: int) -> list[T]:
    """Return at most `count` items, including the first and the last."""
    if len(items) <= count:
        return list(items)
    return [items[round(step * (len(items) - 1) / (count - 1))] for step in range(count)]


def pack_replays(run: RunFolder, headline_play: str) -> dict[str, Any]:
    """Pack episodes within a size limit. Prompts repeat, so each text is stored once and turns hold its index."""
    names = {file.stem for file in run.path.glob("episodes/*.jsonl")}
    rounds = _evenly_spaced(sorted({name.rpartition("-")[2] for name in names if "-round-" in name}), MAX_ROUNDS)
    stages = ["eval-start", "eval-warm_start", "eval-evaluate"]
    # The last round comes next, so that it is there even if space runs out.
    stages += [f"{kind}-round-{number}" for number in (*rounds[-1:], *rounds[:-1]) for kind in ("eval", "train")]
    texts: dict[str, int] = {}
    episodes, size, thinned = [], 0, bool(names - set(stages))
    for name in filter(names.__contains__, stages):
        logged = list(enumerate(run.episodes(name)))
        thinned |= len(logged) > MAX_EPISODES_PER_FILE
        if name.startswith("eval"):
            chosen = _first_deals(logged, headline_play)
        else:
            chosen = _evenly_spaced(logged, MAX_EPISODES_PER_FILE)
        for index, episode in chosen:
            if size > MAX_BYTES:
                break
            known = len(texts)
            episodes.append(_packed(episode, name, index, texts))
            size += sum(map(len, islice(texts, known, None)))
            size += _TURN_BYTES * len(episode.get("events", ()))
            size += sum(_TURN_BYTES + 10 * len(turn["messages"]) for turn in episode["turns"])
    episodes.sort(key=lambda episode: (episode["round"], episode["stage"] != "start", episode["held_out"]))
    return {"episodes": episodes, "texts": list(texts), "thinned": thinned or size > MAX_BYTES}


def _first_deals(logged: Sequence[tuple[int, Row]], headline_play: str) -> list[tuple[int, Row]]:
    """Keep the same first deals of every contest at every stage, each labelled as greedy or sampled.

    An older run does not record which, but played each deal with the headline's decoding first.
    """
    decodings = {"greedy": ("greedy", "sampled"), "sampled": ("sampled", "greedy")}.get(headline_play, ("", ""))
    seen: Counter[str] = Counter()
    ranks: dict[int, int] = {}
    labelled: list[tuple[int, Row]] = []
    for index, episode in logged:
        deal = f"{episode['seed']} {_contest(episode)}"
        seen[deal] += 1
        play = episode.get("play") or decodings[seen[deal] > 1]
        ranks.setdefault(episode["seed"], len(ranks))
        labelled.append((index, episode | {"play": play, "deal": f"{deal} {play or seen[deal]}"}))
    kept = sorted(labelled, key=lambda pair: ranks[pair[1]["seed"]])[:MAX_EPISODES_PER_FILE]
    return sorted(kept, key=lambda pair: pair[0])


def _contest(episode: Row) -> list[str]:
    seats = zip(episode["roles"], episode["players"], strict=False)
    return sorted({f"{player} as {role}" for role, player in seats if player})


def _packed(episode: Row, name: str, index: int, texts: dict[str, int]) -> Row:
    def number(text: str) -> int:
        return texts.setdefault(text, len(texts))

    def packed_turn(turn: Row) -> Row:
        kept = {key: turn[key] for key in ("seat", "reply", "reasoning", "failure", "advantage") if key in turn}
        options = turn.get("options") or ()
        # An older run counts a seat's unreadable replies, but does not say which they were.
        is_unlisted = bool(options) and Choice(options, unordered=True, classes=True).read(turn["reply"]) is None
        return kept | {
            "messages": [[message["role"], number(message["content"])] for message in turn["messages"]],
            "chances": [[group, round(p, 4)] for group, p in turn.get("chances", ())],
            "unreadable": turn.get("unreadable") or (is_unlisted and bool(episode["unreadable"][turn["seat"]])),
            "form": number(" | ".join(options)),
        }

    # A stage can be played again, and a link must then not open the match that took this one's place.
    played = [episode["seed"], episode["players"], [turn["reply"] for turn in episode["turns"]]]
    return {
        "id": f"{name}-{index}.{blake2b(json.dumps(played).encode(), digest_size=3).hexdigest()}",
        "stage": episode.get("stage", "evaluate"),
        "round": episode.get("round", 0),
        "held_out": name.startswith("eval"),
        "deal": episode.get("deal"),
        "play": episode.get("play", "sampled"),
        **{key: episode[key] for key in ("roles", "players", "rewards", "ending", "details")},
        "turns": list(map(packed_turn, episode["turns"])),
        "events": [event | {"text": number(event["text"])} for event in episode.get("events", ())],
    }
