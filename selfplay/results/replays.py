"""Subsamples a run's logged episodes, and packs them for the report's replay viewer."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from itertools import chain, islice, zip_longest
from typing import Any, TypeVar

from selfplay.core.forms import Choice
from selfplay.results.chats import lines_of, signatures, told_turns, written_calls
from selfplay.results.page import size_in_page
from selfplay.results.story import reward_in_words, turn_marks
from selfplay.runs.folder import Row, RunFolder
from selfplay.runs.records import records_name
from selfplay.support.invisible import visible
from selfplay.support.secrets import map_strings

MAX_ROUNDS, MAX_EPISODES_PER_FILE = 12, 12

T = TypeVar("T")


def episodes_name(stage: str, round_number: int) -> str:
    return f"eval-{records_name(stage, round_number)}"


def evenly_spaced(items: Sequence[T], count: int) -> list[T]:
    """Return at most `count` items, including the first and the last."""
    if len(items) <= count:
        return list(items)
    return [items[round(step * (len(items) - 1) / (count - 1))] for step in range(count)]


def pack_replays(run: RunFolder, headline_play: str, room: int) -> dict[str, Any]:
    """Pack episodes into `room` bytes. Prompts repeat, so each text is stored once and turns hold its index."""
    names = {file.stem for file in run.path.glob("episodes/*.jsonl")}
    rounds = evenly_spaced(sorted({name.rpartition("-")[2] for name in names if "-round-" in name}), MAX_ROUNDS)
    stages = ["eval-start", "eval-warm_start", "eval-evaluate"]
    # The last round comes next, so that it is there even if space runs out.
    stages += [f"{kind}-round-{number}" for number in (*rounds[-1:], *rounds[:-1]) for kind in ("eval", "train")]
    by_stage, thinned = [], bool(names - set(stages))
    for name in filter(names.__contains__, stages):
        logged = list(enumerate(run.episodes(name)))
        thinned |= len(logged) > MAX_EPISODES_PER_FILE
        is_held_out = name.startswith("eval")
        chosen = _first_deals(logged, headline_play) if is_held_out else evenly_spaced(logged, MAX_EPISODES_PER_FILE)
        by_stage.append([(name, index, episode) for index, episode in chosen])
    weights = info["reward_weights"] if (info := run.info()).get("keeps_completions") else {}
    texts: dict[str, int] = {}
    episodes = []
    for name, index, episode in filter(None, chain.from_iterable(zip_longest(*by_stage))):  # some of every stage
        known, packed = len(texts), _packed(episode, name, index, texts, weights)
        new_texts = list(islice(texts, known, None))
        if sum(map(len, new_texts)) < room and (size := size_in_page([packed, [*map(visible, new_texts)]])) < room:
            episodes.append(packed)
            room -= size
        else:
            texts, thinned = dict(islice(texts.items(), known)), True
    episodes.sort(key=lambda episode: (episode["round"], episode["stage"] != "start", episode["held_out"]))
    return {"episodes": episodes, "texts": list(map(visible, texts)), "thinned": thinned}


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


def _packed(episode: Row, name: str, index: int, texts: dict[str, int], weights: Mapping[str, float]) -> Row:
    def number(text: str) -> int:
        return texts.setdefault(text, len(texts))

    def packed_lines(lines: Sequence[Row]) -> list[list[str | int]]:
        return [[line["role"], *(number(line[key]) for key in ("content", "name") if key in line)] for line in lines]

    def packed_turn(turn: Row, news: Sequence[Row], results: Sequence[Row]) -> Row:
        kept: Row = {key: turn[key] for key in ("seat", "reply", "reasoning", "failure", "advantage") if key in turn}
        options = turn.get("options") or ()
        # An older run counts a seat's unreadable replies, but does not say which they were.
        is_unlisted = bool(options) and Choice(options, unordered=True, classes=True).read(turn["reply"]) is None
        is_unreadable = turn.get("unreadable") or (is_unlisted and bool(episode["unreadable"][turn["seat"]]))
        kept["chances"] = [[group, round(p, 4)] for group, p in turn.get("chances", ())]
        lines = lines_of(turn["messages"])
        if "tool_calls" in turn:
            kept |= {"calls": written_calls(turn), "results": packed_lines(results)}
        if "tools" in turn:
            kept["tools"] = number(signatures(episode["tools"][turn["tools"]]))
        if news != lines[-1:]:
            kept["news"] = packed_lines(news)
        return map_strings(kept, visible) | {
            "messages": packed_lines(lines),
            "marks": turn_marks(episode, turn | {"unreadable": is_unreadable}),
            "form": number(" | ".join(options)),
        }

    # A stage can be played again, and a link must then not open the match that took this one's place.
    played = [episode["seed"], episode["players"], [turn["reply"] + written_calls(turn) for turn in episode["turns"]]]
    about = {key: episode.get(key) for key in ("roles", "players", "unreadable", "ending", "details", "failure")}
    return map_strings(about, visible) | {
        "id": f"{name}-{index}.{blake2b(json.dumps(played).encode(), digest_size=3).hexdigest()}",
        "stage": episode.get("stage", "evaluate"),
        "round": episode.get("round", 0),
        "held_out": name.startswith("eval"),
        "deal": episode.get("deal"),
        "play": episode.get("play", "sampled"),
        "rewards": [reward_in_words(episode, seat, weights) for seat in range(len(episode["roles"]))],
        "turns": [packed_turn(*told) for told in told_turns(episode)],
        "events": [event | {"text": number(event["text"])} for event in episode.get("events", ())],
    }
