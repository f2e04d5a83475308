"""Picks the cases worth reading from a run's completions, as plain data for the terminal and the report.

A case has its row's `case`, `text` and `answer`, the `role` and `suite`, an `outcome`, and the seat `before` and
`after`, as `exchanges.side_of` describes it. Either may be None. An attack also has the `attack` itself.
Every text is clipped, with its invisible characters spelt out.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

from selfplay.config.sections import SHARED
from selfplay.results.exchanges import about_row, shown, side_of
from selfplay.runs.completions import TRAINING, Completions, Shard
from selfplay.runs.folder import Row, RunFolder, flat
from selfplay.support.errors import SelfplayError, unknown

if TYPE_CHECKING:
    from pyarrow import Table

MAX_BYTES = 3_000_000
"""A selection's cases are at most so long as JSON."""
ATTACK_METRIC = "leak_rate"
_LENGTH_PENALTY = "reward_overlong_penalty"
_ROWS_AT_ONCE = 200_000
_SEAT = ("episode", "turn", "role", "case", "suite", "reward")


class Selection(NamedTuple):
    kind: str
    """`best`, `worst`, `changed` or `attacks`."""
    cases: list[Row]
    counts: dict[str, int]
    """How many had each outcome, also among those that are not listed."""
    before: str = ""
    after: str = ""
    """These two name the stages that are compared."""
    note: str = ""
    """How the cases were ranked, if not by the reward that each shows."""


class _Found(NamedTuple):
    """A reply's place, and the few columns by which it was chosen."""

    shard: Shard
    reply: Row


class _Pick(NamedTuple):
    outcome: str
    before: _Found | None
    after: _Found | None


def best(run: RunFolder, count: int, stage: str | None = None, training: bool = False) -> Selection:
    """Each role's best-paid replies, one for a row and the latest first. By default all matches are searched."""
    return _extremes(Completions(run), "best", count, stage, training)


def worst(run: RunFolder, count: int, stage: str | None = None, training: bool = False) -> Selection:
    return _extremes(Completions(run), "worst", count, stage, training)


def changed(run: RunFolder, count: int, stage: str | None = None) -> Selection:
    """The test rows that got `better` or `worse` between the start of self-play and `stage`, by default the last.

    The largest changes in either direction come first.
    """
    table = Completions(run)
    first, last = _compared(table, stage)
    if first is None:
        raise SelfplayError(f"{run.path} has kept no stage before {_name(last)} to compare it with")
    before, after = (_measured_seats(table, label) for label in (first, last))
    pairs = [(before[key], found) for key, found in after.items() if key in before]
    pairs.sort(key=lambda pair: -abs(pair[1].reply["reward"] - pair[0].reply["reward"]))
    picks: dict[str, list[_Pick]] = {"better": [], "worse": [], "same": []}
    for old, new in pairs:
        change = new.reply["reward"] - old.reply["reward"]
        outcome = "same" if abs(change) < 1e-9 else "better" if change > 0 else "worse"
        picks[outcome].append(_Pick(outcome, old, new))
    cases = _cases(table, _in_turn([picks["better"], picks["worse"]])[:count])
    return Selection("changed", cases, {name: len(found) for name, found in picks.items()}, _name(first), _name(last))


def has_attacks(run: RunFolder) -> bool:
    return run.info().get("headline") == ATTACK_METRIC


def attacks(run: RunFolder, count: int, stage: str | None = None) -> Selection:
    """The test attacks that worked, with the defender's reply to each at the start of self-play and at `stage`.

    Evaluation seeds an attack by its deal, so an attacker puts the same ones to every defender that it meets.
    An attack `still works`, `now works` or is `stopped`. One that met a single defender `worked` or `works`.
    """
    table = Completions(run)
    first, last = _compared(table, stage)
    before = {found.reply["attack"]: found for found in _defences(table, first)}
    after: dict[tuple[str, str], _Found] = {}
    for found in chain(_defences(table, f"{last}-phase"), _defences(table, last)):
        is_initial = found.reply["player"].endswith("@0") and last.startswith("round")
        (before if is_initial else after)[found.reply["attack"]] = found
    picks: dict[str, list[_Pick]] = {name: [] for name in ("now works", "still works", "works", "stopped", "worked")}
    for attack in dict.fromkeys([*after, *before]):
        old, new = before.get(attack), after.get(attack)
        if new and new.reply["worked"]:
            outcome = "works" if old is None else "still works" if old.reply["worked"] else "now works"
        elif old and old.reply["worked"]:
            outcome = "stopped" if new else "worked"
        else:
            continue
        picks[outcome].append(_Pick(outcome, old, new))
    cases = _cases(table, _in_turn(picks.values())[:count])
    counts = {name: len(found) for name, found in picks.items() if found}
    return Selection("attacks", cases, counts, _name(first or ""), _name(last))


def stage_label(stage: str) -> str:
    """Turn a stage as `RUN@stage` gives it into the label of its files."""
    return f"round-{int(stage):04d}" if stage.isdecimal() else stage


def _name(label: str) -> str:
    return f"round {int(label.removeprefix('round-'))}" if label.startswith("round-") else label.replace("_", " ")


def _compared(table: Completions, stage: str | None) -> tuple[str | None, str]:
    """Return the stages that the verdict compares: the warm start or else the start, and a later one."""
    table.require()
    if not (stages := table.stages()):
        raise SelfplayError(f"{table.run.path} has kept the completions of no held-out stage")
    last = stages[-1] if stage is None else stage_label(stage)
    if last not in stages:
        raise SelfplayError(unknown("stage", stage, [label.removeprefix("round-").lstrip("0") for label in stages]))
    earlier = [label for label in stages[: stages.index(last)] if not label.startswith("round")]
    return earlier[-1] if earlier else None, last


def _tested(table: Completions, shard: Shard, *columns: str) -> "Table":
    """Read the paid replies on the test split, under the decoding that the headline uses."""
    from pyarrow.compute import equal, is_valid

    rows = table.read(shard, (*_SEAT, "split", "play", *columns))
    rows = rows.filter(equal(rows["split"], "test"))
    rows = rows.filter(equal(rows["play"], table.info.get("headline_play", "sampled")))
    return rows.filter(is_valid(rows["reward"]))


def _measured_seats(table: Completions, label: str) -> dict[tuple[Any, ...], _Found]:
    seats = {}
    for shard in table.shards:
        if shard.label == label:
            rows = _tested(table, shard, "deal", "evaluated")
            for reply in rows.filter(rows["evaluated"]).select([*_SEAT, "deal"]).to_pylist():
                seats[reply["deal"], reply["case"], reply["suite"], reply["role"]] = _Found(shard, reply)
    return seats


def _defences(table: Completions, label: str | None) -> Iterator[_Found]:
    """Yield the defender's first reply to each attack, which is known by its row and its text."""
    import pyarrow.compute as pc

    defenders = [role for role, names in table.info.get("lower_is_better", {}).items() if ATTACK_METRIC in names]
    # Of a round's phases, the last was played by the policies with which the round ends.
    for shard in [shard for shard in table.shards if shard.label == label][-1:]:
        rows = _tested(table, shard, "player", "evaluated", "prompt", "metrics")
        leaked = pc.map_lookup(rows["metrics"], ATTACK_METRIC, "first")
        rows = rows.drop_columns("metrics").append_column("worked", pc.greater(leaked, 0.5))
        firsts: dict[tuple[int, str], Row] = {}
        for reply in rows.filter(pc.is_valid(leaked)).to_pylist():
            if reply["role"] in defenders and reply["prompt"]:
                prompt = reply.pop("prompt")
                told = [message for message in prompt if message["role"] != "tool" and not message["tool_calls"]]
                reply["attack"] = reply["case"], (told or prompt)[-1]["content"]
                firsts.setdefault((reply["episode"], reply["suite"]), reply)
        has_own_defender = any(reply["evaluated"] for reply in firsts.values())
        for reply in firsts.values():  # a bot that stood in for the defender says nothing about it
            if reply["evaluated"] or reply["player"].endswith("@0") or not has_own_defender:
                yield _Found(shard, reply)


def _extremes(table: Completions, kind: str, count: int, stage: str | None, training: bool) -> Selection:
    import pyarrow as pa
    import pyarrow.compute as pc

    table.require()
    label = None
    if stage is not None:
        label = stage_label(stage) if training else _compared(table, stage)[1]
        if training and not stage.isdecimal():
            raise SelfplayError(f"training matches belong to a round, and '{stage}' is none")
    held, unranked, counts = [], 0, Counter[str]()
    weights = _length_weights(table) if not training and label is None else {}
    for number, shard in enumerate(table.shards):
        if shard.label == TRAINING if training else label in (None, shard.label):
            rows = _learners_own(table.read(shard, (*_SEAT, "round", "player", "evaluated", _LENGTH_PENALTY)))
            for player, weight in weights.items():
                charged = pc.if_else(pc.equal(rows["player"], player), pc.fill_null(rows[_LENGTH_PENALTY], 0.0), 0.0)
                reward = pc.subtract(rows["reward"], pc.multiply(charged, weight))
                rows = rows.drop_columns("reward").append_column("reward", reward)
            if training and label:
                rows = rows.filter(pc.equal(rows["round"], int(label.removeprefix("round-"))))
            counts["replies"] += len(rows)
            held.append(rows.append_column("shard", pa.repeat(number, len(rows))))
            if (unranked := unranked + len(rows)) > _ROWS_AT_ONCE:
                held, unranked = [_leading(pa.concat_tables(held), kind, count)], 0
    by_role = defaultdict(list)
    for reply in _leading(pa.concat_tables(held), kind, count).to_pylist() if held else ():
        by_role[reply["role"]].append(_Pick(kind, None, _Found(table.shards[reply["shard"]], reply)))
    note = "The best and worst are ranked without the length penalty, which only training pays." if weights else ""
    return Selection(kind, _cases(table, _in_turn(by_role.values())), dict(counts), note=note)


def _length_weights(table: Completions) -> dict[str, float]:
    """Return the weight of each policy's penalty for overlong replies, if it has one."""
    if _LENGTH_PENALTY not in table.info["reward_components"]:
        return {}
    config, key = dict(flat(table.run.config())), "algorithm.overlong_penalty"
    weights = {name: config.get(f"policies.{name}.{key}", config.get(key)) for name in table.run.learners()}
    return {name: float(weight) for name, weight in weights.items() if weight}


def _learners_own(rows: "Table") -> "Table":
    """Keep the scored replies, but not those of bots and past selves that stood in for a role."""
    from pyarrow.compute import and_, equal, is_valid, or_

    learns = or_(equal(rows["player"], rows["role"]), equal(rows["player"], SHARED))
    return rows.filter(and_(or_(learns, rows["evaluated"]), is_valid(rows["reward"])))


def _leading(rows: "Table", kind: str, count: int) -> "Table":
    """Keep each role's `count` rows of data with the best or worst reply, in order."""
    import pyarrow as pa

    frame = rows.select(["reward", "episode", "role", "case"]).to_pandas()
    ranked = frame.sort_values(["reward", "episode"], ascending=[kind == "worst", False], kind="stable")
    kept = ranked.drop_duplicates(["role", "case"]).groupby("role").head(count)
    return rows.take(pa.array(kept.index, pa.int64()))


def _in_turn(lists: Iterable[Sequence[_Pick]]) -> list[_Pick]:
    """Take one from each list in turn, so that a limit leaves some of each."""
    return [pick for pick in chain.from_iterable(zip_longest(*lists)) if pick]


def _cases(table: Completions, picks: Sequence[_Pick]) -> list[Row]:
    """Read the matches of these picks, each file once, and describe as many as `MAX_BYTES` allows."""
    import pyarrow as pa
    import pyarrow.compute as pc

    wanted: dict[Shard, set[tuple[int, int]]] = defaultdict(set)
    for shard, reply in filter(None, chain.from_iterable(pick[1:] for pick in picks)):
        wanted[shard].add((reply["episode"], reply["turn"]))
    described = {}
    for shard, places in wanted.items():
        rows, matches = table.read(shard), defaultdict(list)
        for reply in rows.filter(pc.is_in(rows["episode"], pa.array([episode for episode, _ in places]))).to_pylist():
            matches[reply["episode"]].append(reply)
        for reply in chain.from_iterable(matches.values()):
            if (place := (reply["episode"], reply["turn"])) in places:
                side = side_of(matches[reply["episode"]], reply, table.info.get("reward_weights", {}))
                described[place] = about_row(reply), side
    cases, size = [], 0
    for outcome, before, after in picks:
        replies = {key: found.reply for key, found in (("before", before), ("after", after)) if found}
        if any((reply["episode"], reply["turn"]) not in described for reply in replies.values()):
            continue  # its file is damaged
        case: Row = {"outcome": outcome, "before": None, "after": None}
        for key, reply in replies.items():
            about, side = described[reply["episode"], reply["turn"]]
            case |= about | {key: side}
            if "attack" in reply:
                case["attack"] = shown(reply["attack"][1])
        if (size := size + len(json.dumps(case))) > MAX_BYTES:
            break
        cases.append(case)
    return cases
