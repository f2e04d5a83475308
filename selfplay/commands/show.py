"""`selfplay show` gives a run's verdict and tells one of its matches."""

from argparse import ArgumentParser

from selfplay.results.story import story
from selfplay.results.verdict import verdict_of
from selfplay.runs.folder import RunFolder, run_and_snapshot
from selfplay.support.errors import SelfplayError, unknown
from selfplay.support.terminal import say


def show(source: str, match: int = 1, seat: int | None = None, training: bool = False) -> str:
    path, stage = run_and_snapshot(source)
    run = RunFolder(path)
    verdict, kind = verdict_of(run), "train" if training else "eval"
    if not (files := _logged(run, kind)):
        return f"{verdict}\n\nThe run has logged no such match."
    if stage == "best" and (best := run.info().get("best")):
        latest = max(best.values(), key=lambda entry: (entry["round"], "stage" not in entry))
        stage = latest.get("stage") or str(latest["round"] or "warm_start")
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
    return "\n".join([str(verdict), "", f"Match {match} of {len(episodes)}: {', '.join(about)}", *story(episode, seat)])


def _logged(run: RunFolder, kind: str) -> dict[str, str]:
    """Map each stage, from the first to the last, to the name of its file of episodes."""
    names = sorted((file.stem for file in run.path.glob(f"episodes/{kind}-*.jsonl")), key=lambda n: ("-round-" in n, n))
    return {name.rpartition("-")[2].lstrip("0"): name for name in names}


def main(arguments: list[str]) -> None:
    parser = ArgumentParser("selfplay show", description="Give a run's verdict, and tell one of its matches.")
    parser.add_argument("source", metavar="RUN", help="DIR, DIR@start, DIR@warm_start, DIR@3 or DIR@best")
    parser.add_argument("--match", type=int, default=1, help="which of the stage's logged matches")
    parser.add_argument("--seat", type=int, help="tell only what this seat learnt; by default all that the referee did")
    parser.add_argument("--training", action="store_true", help="a training match, in place of a held-out one")
    say(show(**vars(parser.parse_args(arguments))))
