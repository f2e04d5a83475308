"""`selfplay show` gives a run's verdict and tells one of its matches or lists the cases worth reading."""

from argparse import ArgumentParser

from selfplay.results import cases
from selfplay.results.case_listing import listing
from selfplay.results.story import story
from selfplay.results.verdict import verdict_of
from selfplay.runs.completions import Completions
from selfplay.runs.folder import RunFolder, run_and_snapshot
from selfplay.runs.usage import usage_lines
from selfplay.support.errors import SelfplayError, unknown
from selfplay.support.terminal import say

MAX_CASES = 1000
_LISTS = {
    "best": "each role's N best-paid replies in a conversation game, of all matches or of the stage's",
    "worst": "the worst-paid ones",
    "changed": "the test rows that got better or worse, or a duel's attacks that worked, before beside after",
}


def show(source: str, match: int = 1, seat: int | None = None, training: bool = False) -> str:
    path, stage = run_and_snapshot(source)
    run = RunFolder(path)
    verdict = "\n".join([str(verdict_of(run)), *usage_lines(run.usage)])
    kind = "train" if training else "eval"
    if not (files := _logged(run, kind)):
        return f"{verdict}\n\nThe run has logged no such match."
    stage = _best_stage(run) if stage == "best" else stage
    stage = list(files)[-1] if stage in (None, "last") else stage
    if stage not in files:
        raise SelfplayError(f"{source}: {unknown('stage', stage, files)}")
    episodes = list(run.episodes(files[stage]))
    if not 1 <= match <= len(episodes):
        raise SelfplayError(f"--match {match}: {len(episodes)} matches were logged at that stage")
    episode = episodes[match - 1]
    seats = [number for number, player in enumerate(episode["players"]) if player]
    if seat is not None and seat not in seats:
        raise SelfplayError(f"--seat: {unknown('seat', seat, map(str, seats))}")
    about = [f"round {stage}" if stage.isdecimal() else stage.replace("_", " "), "training" if training else "held out"]
    about += [episode["play"]] if "play" in episode else []
    about.append("the referee's view" if seat is None else f"the view of seat {seat}")
    info = run.info()
    told = story(episode, seat, info["reward_weights"] if info.get("keeps_completions") else {})
    return "\n".join([verdict, "", f"Match {match} of {len(episodes)}: {', '.join(about)}", *told])


def show_cases(source: str, kind: str, count: int, training: bool = False) -> str:
    """List the `best`, `worst` or `changed` cases."""
    if not 1 <= count <= MAX_CASES:
        raise SelfplayError(f"--{kind} {count}: give a number from 1 to {MAX_CASES:,}")
    path, stage = run_and_snapshot(source)
    run = RunFolder(path)
    (table := Completions(run)).require()
    if stage == "best":
        stage = _best_stage(run)
        if stage == "warm_start" and stage not in table.stages():  # there was none
            stage = "start"
    if stage == "last" and table.stages():
        stage = table.stages()[-1].removeprefix("round-")
    if kind != "changed":
        selection = (cases.best if kind == "best" else cases.worst)(run, count, stage, training)
    elif training:
        raise SelfplayError("--changed compares held-out matches, so it takes no --training")
    else:
        selection = (cases.attacks if cases.has_attacks(run) else cases.changed)(run, count, stage)
    notes = ["The oldest completions were removed to stay within keep_completions_mb."]
    return "\n".join([str(verdict_of(run)), *(notes if table.is_trimmed else ()), "", *listing(selection)])


def _best_stage(run: RunFolder) -> str:
    if not (best := run.info().get("best")):
        return "best"
    latest = max(best.values(), key=lambda entry: (entry["round"], "stage" not in entry))
    return latest.get("stage") or str(latest["round"] or "warm_start")


def _logged(run: RunFolder, kind: str) -> dict[str, str]:
    """Map each stage, from the first to the last, to the name of its file of episodes."""
    names = sorted((file.stem for file in run.path.glob(f"episodes/{kind}-*.jsonl")), key=lambda n: ("-round-" in n, n))
    return {name.rpartition("-")[2].lstrip("0"): name for name in names}


def main(arguments: list[str]) -> None:
    parser = ArgumentParser("selfplay show", description="Give a run's verdict, and tell a match or list its cases.")
    parser.add_argument("source", metavar="RUN", help="DIR, DIR@start, DIR@warm_start, DIR@3 or DIR@best")
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--match", type=int, default=1, help="which of the stage's logged matches")
    for kind, about in _LISTS.items():
        what.add_argument(f"--{kind}", type=int, nargs="?", const=10, metavar="N", help=about)
    parser.add_argument("--seat", type=int, help="tell only what this seat learnt; by default all that the referee did")
    parser.add_argument("--training", action="store_true", help="training matches, in place of held-out ones")
    given = parser.parse_args(arguments)
    kind = next((name for name in _LISTS if getattr(given, name) is not None), "")
    if not kind:
        say(show(given.source, given.match, given.seat, given.training))
    elif given.seat is not None:
        parser.error(f"--seat goes with --match, not with --{kind}")
    else:
        say(show_cases(given.source, kind, getattr(given, kind), given.training))
