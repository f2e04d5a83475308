"""Turns the contents of a run folder into what W&B is sent, during the run and by `selfplay sync` alike."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from statistics import fmean

from selfplay.results.chats import told_turns, written_calls
from selfplay.results.replays import episodes_name
from selfplay.runs.folder import Row, RunFolder
from selfplay.runs.logs import POSITION

MATCH_COLUMNS = ("round", "source", "case", "players", "rewards", "ending", "transcript")
MAX_MATCHES_PER_SOURCE, MAX_TRANSCRIPT_CHARACTERS = 16, 20_000


def round_summary(rows: Iterable[Row], round_number: int) -> dict[str, float]:
    """Return a round's evaluation, and the mean over its steps of each training metric."""
    summary: dict[str, float] = {}
    steps = defaultdict(list)
    for row in rows:
        if row["round"] != round_number:
            continue
        if row["kind"] == "eval":  # at round 0, the warm start's rows come last
            name = f"eval/{row['policy']}/{row['metric']}"
            summary |= {name: row["mean"], f"{name}_low": row["low"], f"{name}_high": row["high"]}
        elif row["kind"] == "phase":
            summary[f"after_{row['phase']}/{row['policy']}/{row['metric']}"] = row["mean"]
        elif row["stage"] == "round":
            for key in sorted(row.keys() - POSITION):
                steps[f"train/{row['policy']}/{key}"].append(row[key])
    return summary | {name: fmean(values) for name, values in steps.items()}


def training_steps(rows: Iterable[Row]) -> list[list[Row]]:
    """Group the `train` rows of the rounds by step. Policies that learn together have a row each."""
    steps: list[list[Row]] = []
    for row in rows:
        if (row["kind"], row["stage"]) == ("train", "round"):
            if not steps or any(_begins_another_step(row, earlier) for earlier in steps[-1]):
                steps.append([])
            steps[-1].append(row)
    return steps


def _begins_another_step(row: Row, earlier: Row) -> bool:
    return row["policy"] == earlier["policy"] or any(row[key] != earlier[key] for key in ("round", "phase", "step"))


def step_entry(rows: Iterable[Row], number: int) -> dict[str, float]:
    """Return one step's log entry. `number` counts the steps of all rounds and phases, from 1."""
    return {"train_step": number} | {name: value for row in rows for name, value in _named_metrics("step", row)}


def warm_start_entry(row: Row) -> dict[str, float]:
    return {"warm_start_step": row["step"], **dict(_named_metrics("warm_start", row))}


def _named_metrics(section: str, row: Row) -> Iterator[tuple[str, float]]:
    return ((f"{section}/{row['policy']}/{key}", value) for key, value in row.items() if key not in POSITION)


def sample_matches(run: RunFolder, round_number: int) -> list[list[object]]:
    """Return a line of `MATCH_COLUMNS` for each of the round's logged matches."""
    stages = ["round"] if round_number else ["start", "warm_start"]
    names = [*(episodes_name(stage, round_number) for stage in stages), f"train-round-{round_number:04d}"]
    return [
        [
            round_number,
            name.partition("-round")[0],
            str(episode.get("case", "")),
            ", ".join(f"{role}: {player}" for role, player in zip(episode["roles"], episode["players"], strict=True)),
            ", ".join(f"{role}: {reward:g}" for role, reward in zip(episode["roles"], episode["rewards"], strict=True)),
            episode["ending"]["reason"],
            _transcript(episode),
        ]
        for name in names
        for episode in islice(run.episodes(name), MAX_MATCHES_PER_SOURCE)
    ]


def _transcript(episode: Row) -> str:
    """Show what is new in each turn's prompt, its reply and its calls."""
    lines = []
    for turn, news, results in told_turns(episode):
        speaker = f"{turn['role']} (seat {turn['seat']})"
        lines += [_addressed(speaker, line) for line in news]
        if turn["reply"] or "tool_calls" not in turn:
            lines.append(f"{speaker}: {turn['reply']}")
        if "tool_calls" in turn:
            lines.append(f"{speaker} calls: {written_calls(turn)}")
        lines += [_addressed(speaker, line) for line in results]
    text = "\n".join(lines).encode(errors="replace").decode()
    return text if len(text) <= MAX_TRANSCRIPT_CHARACTERS else f"{text[:MAX_TRANSCRIPT_CHARACTERS]}\n[cut]"


def _addressed(speaker: str, line: Row) -> str:
    source = f" from {line['name']}" if "name" in line else ""
    return f"({line['content']})" if line["role"] == "note" else f"To {speaker}{source}: {line['content']}"
