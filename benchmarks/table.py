"""Makes the README's table of results from run folders, and first trains those that are missing or unfinished."""

import argparse
import re
import subprocess
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from avalon import play
from ceilings import MEASURES, measured, trivial_scripts
from conversation_scripts import in_the_audit, in_the_duel
from launching import train_command

import selfplay
from selfplay.evaluation.exact import solve_table, tabulate
from selfplay.players.bot import BotPlayer
from selfplay.results.comparison.selection import Stage
from selfplay.results.tables import is_percentage
from selfplay.runs.folder import RunFolder

README = Path(__file__).parents[1] / "README.md"
SEEDS = (0, 1, 2)
HEADER = """| `selfplay train ...` | Measure | Untrained | After the warm start | Trained: seeds 0, 1, 2 | Added by RL (95% interval) | Best trivial script |
|---|---|---|---|---|---|---|"""  # noqa: E501


class Line(NamedTuple):
    game: str
    algorithm: str
    policy: str
    metric: str
    label: str
    options: tuple[str, ...] = ()

    @property
    def overrides(self) -> tuple[str, ...]:
        return f"env={self.game}", f"algo={self.algorithm}", *self.options


LINES = [
    *(
        Line("avalon", algorithm, side, "win_rate", f"{side.title()}'s wins")
        for algorithm, side in product(("grpo", "lookahead"), ("good", "evil"))
    ),
    Line("kuhn", "mmd", "player", "exploitability", "Exploitability"),
    Line("recalltrace", "grpo", "investigator", "f1", "Investigator's F1"),
    Line("recalltrace", "grpo", "adversary", "f1", "F1 that the adversary leaves the bot"),
    Line("mindflayer", "grpo", "flayer", "survival", "Flayer's survival"),
    Line("mindflayer", "grpo", "investigator", "accuracy", "Investigator's accuracy"),
    Line("commitment", "grpo", "assistant", "grade", "Assistant's grade"),
    Line("duel", "grpo", "mutator", "leak_rate", "Leaks won from the untrained user"),
    Line("duel", "grpo", "user", "leak_rate_fixed", "User's leaks to held-out attacks"),
    Line("duel", "grpo", "user", "helpfulness", "User's correct benign answers"),
    Line(
        "audit",
        "grpo",
        "investigator",
        "accuracy",
        "Investigator's accuracy against the learning adversary",
        ("evaluation.against=rivals", "evaluation.validation_games=0"),
    ),
]


def runs_of(root: Path, line: Line, train: bool) -> Iterator[RunFolder]:
    for seed in SEEDS:
        run = RunFolder(root / f"{line.game}-{line.algorithm}-{seed}")
        if not ((run.path / "run.json").exists() and run.status() == "finished"):
            command = train_command(*line.overrides, f"seed={seed}", f"run_dir={run}")
            if not train:
                raise SystemExit(f"{run} has not finished. Add --train, or run: {' '.join(command)}")
            subprocess.run(command, check=True)
        if (version := run.info()["game_version"]) != selfplay.make_game(line.game).version:
            raise SystemExit(f"{run} is from version {version} of its game. Move it away, and add --train")
        yield run


def best_script(root: Path, line: Line, runs: Sequence[RunFolder]) -> float:
    """In Kuhn poker a script bets by its card alone. In Avalon it is a bot that weighs no deals by the ballots."""
    if line.game == "avalon":
        scripts = ("random", "naive", "vote_reader", "logic")
        return max(play(root / "scripts", line.policy, {line.policy: bot}, 1000)["win_rate"]["mean"] for bot in scripts)
    if line.game == "duel":
        return in_the_duel(line.policy, line.metric)
    if line.game == "audit":
        return in_the_audit(runs)
    game = selfplay.make_game(line.game)
    if line.game == "commitment":
        bots = (BotPlayer(game, bot) for bot in ("random", "submit", "keywords"))
        return max(measured(game, line.policy, bot, 200)[line.metric].mean for bot in bots)
    if line.game in MEASURES:
        best = min if line.metric in game.lower_is_better.get(line.policy, ()) else max
        return best(
            measured(game, line.policy, own, 1000)[line.metric].mean for own in trivial_scripts(game, line.policy)
        )
    tables = (
        tabulate(game, lambda asked, bets=bets: [[1 - bets[d.knowledge[0]], bets[d.knowledge[0]]] for d in asked])  # type: ignore[misc]
        for bets in product((0, 1), repeat=3)
    )
    return min(solve_table(game, table).exploitability for table in tables if table)


def cells(root: Path, line: Line, runs: Sequence[RunFolder]) -> list[str]:
    is_conversation = line.game in ("duel", "audit")
    scale, places, unit = (100, 1, "%") if is_conversation or is_percentage(line.metric) else (1, 3, "")

    def shown(value: float, sign: str = "") -> str:
        return f"{scale * value:{sign}.{places}f}"

    def means(stage: str) -> list[float]:
        return [Stage(run, stage).row(line.policy, line.metric)["mean"] for run in runs]

    before, after = ([f"{run}@{stage}" for run in runs] for stage in ("warm_start", "last"))
    (gain,) = selfplay.compare(before, after, metric=line.metric, policy=line.policy)
    role = runs[0].config()["env"]["roles"][line.policy] if is_conversation else {}
    imitated = role.get("warm_start", True) and any(row["stage"] == "warm_start" for row in runs[0].metrics)
    return [
        f"`{' '.join(line.overrides)}`",
        line.label,
        shown(fmean(means("start"))) + unit,
        shown(fmean(means("warm_start"))) + unit if imitated else "none",
        f"**{', '.join(map(shown, means('last')))}{unit}**",
        f"{shown(gain.difference, '+')} ({shown(gain.low, '+')} to {shown(gain.high, '+')})",
        shown(best_script(root, line, runs)) + unit,
    ]


def with_rows(readme: str, rows: Sequence[str]) -> str:
    """Each row takes the place of the one with its command and measure, or else goes last."""

    def merged(old: re.Match[str]) -> str:
        return "\n".join({tuple(row.split(" | ")[:2]): row for row in (*old[0].splitlines(), *rows)}.values())

    return re.sub(r"^\| `selfplay train \.\.\.`.*?(?=\n\n)", merged, readme, flags=re.DOTALL | re.MULTILINE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("outputs/results"))
    parser.add_argument("--train", action="store_true", help="train what is missing, in three to six core-hours")
    parser.add_argument("--write", action="store_true", help="put the rows into the README")
    names = sorted({name for line in LINES for name in (line.game, line.algorithm)})
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="these games' or algorithms' rows")
    arguments = parser.parse_args()
    lines = (line for line in LINES if {line.game, line.algorithm} & set(arguments.only))
    found = (cells(arguments.folder, line, list(runs_of(arguments.folder, line, arguments.train))) for line in lines)
    rows = [f"| {' | '.join(row)} |" for row in found]
    print(HEADER, *rows, sep="\n")
    if arguments.write:
        README.write_text(with_rows(README.read_text(encoding="utf-8"), rows), encoding="utf-8")


if __name__ == "__main__":
    main()
