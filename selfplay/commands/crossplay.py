"""`selfplay crossplay` plays the cells that are not cached yet, as far as the budget goes, and shows the table."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from hashlib import blake2b
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pandas import DataFrame

from selfplay.arena.seating import policy_of, seats_of_side, sides
from selfplay.cluster.process import tuned
from selfplay.config.commands import CrossplayConfig
from selfplay.config.nested import defaults_of, merged
from selfplay.config.sections import ModelConfig, SamplingConfig
from selfplay.core.ablation import Ablation
from selfplay.core.episode import Player
from selfplay.core.game import Game
from selfplay.evaluation.crossplay import (
    Cells,
    Entry,
    as_gains,
    cell_key,
    coarse_to_fine,
    compares_rounds,
    worst_against_earlier,
)
from selfplay.evaluation.exact import solve_table
from selfplay.evaluation.intervals import Estimate, exactly
from selfplay.evaluation.matches import Evaluator
from selfplay.games import make_game
from selfplay.players.measured import bases_in_run
from selfplay.players.roster import Roster
from selfplay.players.sources import ModelSource, SmallSource, read_sources
from selfplay.results.crossplay import AXES_FILE, describe_cycling, read_table
from selfplay.results.display import Display
from selfplay.results.report import write_report
from selfplay.results.tables import Table, figure
from selfplay.runs.files import write_json
from selfplay.runs.folder import Row, RunFolder
from selfplay.runs.places import located_config, spelt_like
from selfplay.runs.splits import keep_splits
from selfplay.runs.trust import refuse_unnamed
from selfplay.support.errors import SelfplayError

MAX_SHOWN = 12
_FIRST_SAMPLING_KEYS = ("temperature", "max_tokens", "reasoning_tokens", "constrained")


def run_crossplay(values: Mapping[str, Any]) -> list[Row]:
    """Return a row for each cell that is known."""
    config = CrossplayConfig.read(values)
    runs = [RunFolder(path.expanduser()) for path in config.runs]
    game = _game_of(runs, config)
    play = _Referee(game, runs, config)
    players, opponents = (
        [entry for index in range(len(runs)) for entry in _entries(game, runs, index, seated, config)]
        for seated in ([play.side], play.others)
    )
    terms = {"env": merged(runs[0].config()["env"], config.env), "version": game.version, "greedy": play.greedy}
    terms |= {"games": config.games, "seed": config.seed} | ({"players": config.players} if config.players else {})
    folder = config.folder or runs[0].path / "crossplay"
    cells: Cells = {}
    with _cache(folder) as cached, Display() as display, tuned(config.threads):
        left = config.budget
        for row, column in coarse_to_fine(players, opponents):
            if (key := cell_key(terms, row, column)) not in cached and left >= config.games:
                display.status(f"{row.label} against {column.label}")
                cached[key] = play(row, column)
                left -= cached[key].games or 1
                with (folder / "cells.jsonl").open("a") as file:
                    file.write("\n" + json.dumps([key, *cached[key]]))
            if key in cached:
                cells[row, column] = cached[key]
        rows = [
            {"side": play.side, "player": row.label, "opponent": column.label, "metric": play.metric}
            | cells[row, column]._asdict()
            for row in players
            for column in opponents
            if (row, column) in cells
        ]
        if not rows:
            display.say(f"No cell was played, since budget={config.budget} is less than games={config.games}.")
            return rows
        missing = len(players) * len(opponents) - len(cells)
        table = _write_table(folder, rows, is_whole=not missing)
        if table.name == "table.csv":
            labels = {"players": [row.label for row in players], "opponents": [column.label for column in opponents]}
            write_json(folder / AXES_FILE, {"others": play.others, **labels})
        if config.folder is None and runs[0].info()["status"] != "running":  # which writes its own
            write_report(runs[0], runs[0].metrics)
        _show(display, players, opponents, cells, play)
        more = f" {missing} cells were beyond the budget; repeat the command to add them." if missing else ""
        display.say(f"The intervals are in {table}.{more}")
    return rows


def _write_table(folder: Path, rows: Sequence[Row], is_whole: bool) -> Path:
    """A partial table waits beside the present one for as long as it lacks any of that one's cells."""
    table, waiting = folder / "table.csv", folder / "partial.csv"
    present, new = ({(row.get("player"), row.get("opponent")) for row in side} for side in (read_table(table), rows))
    waiting.unlink(missing_ok=True)
    file = table if is_whole or present <= new else waiting
    DataFrame(rows).to_csv(file, index=False)
    return file


def _game_of(runs: Sequence[RunFolder], config: CrossplayConfig) -> Game:
    """Check each run's code and addresses before any of them is used."""
    for run in runs:
        if run.info()["command"] != "train" or not run.snapshot_rounds():
            raise SelfplayError(f"{run.path} has no snapshots to play")
        refuse_unnamed(run.path, {"env": merged(located_config(run)["env"], config.env)}, config.model_dump())
    first = located_config(runs[0])
    game = make_game(**merged(first["env"], config.env))
    keep_splits(game, runs)
    defaults = defaults_of(game.options_type) | defaults_of(Ablation)
    for run in runs:
        if merged(defaults, spelt_like(first, runs[0], located_config(run))["env"]) != merged(defaults, first["env"]):
            settings = f"'{run.info()['setting']}', not '{runs[0].info()['setting']}'"
            raise SelfplayError(f"{run.path} was trained with other env options than {runs[0].path}: {settings}")
        frozen = _frozen_players(game, run, config)
        defined = merged(located_config(run)["bots"], config.bots)
        bots = {name: spec for name, spec in defined.items() if name in frozen.values()}
        # A game's own default for an official is as trusted as the game.
        named = merged({"players": game.officials}, config.model_dump())
        refuse_unnamed(run.path, {"players": frozen, "bots": bots}, named)
        for name, spec in bots.items():
            game.add_bot(name, spec)
    if len(sides(game)) < 2:
        raise SelfplayError(f"{game.name} has one seat, so there is nobody to play against")
    return game


def _frozen_players(game: Game, run: RunFolder, config: CrossplayConfig) -> dict[str, str]:
    """Name the officials, and whoever had a side that the run did not train."""
    assigned = {key: spec for key, spec in {**located_config(run)["players"], **config.players}.items() if spec}
    untrained = {key for side in sides(game) for key in (side, policy_of(game, side))} & assigned.keys()
    return {key: assigned.get(key) or game.officials[key] for key in (*game.officials, *sorted(untrained))}


def _entries(
    game: Game, runs: Sequence[RunFolder], index: int, seated: Sequence[str], config: CrossplayConfig
) -> Iterator[Entry]:
    """Yield a run's entries for the sides in `seated`: each round, or only one if it trained none of them."""
    run, frozen = runs[index], _frozen_players(game, runs[index], config)
    # Runs are numbered, not named, so that no text of a user's becomes a formula in the CSV file.
    prefix = f"run {index + 1} " if len(runs) > 1 else ""
    digest = blake2b(_way_of_playing(run).encode())
    contestants = {key: spec for key, spec in frozen.items() if key not in game.officials}
    model = ModelConfig.read(located_config(run)["model"])
    for key, source in read_sources(game, contestants, model, bases_in_run(run, model)).items():
        digest.update(repr((key, source, merged(run.config()["bots"], config.bots))).encode())
        if isinstance(source, ModelSource | SmallSource):
            for folder in (source.adapters if isinstance(source, ModelSource) else source.folders).values():
                digest.update(b"".join(file.read_bytes() for file in sorted(folder.glob("[!.]*")) if file.is_file()))
    if all(side in frozen or policy_of(game, side) in frozen for side in seated):
        yield Entry(f"{prefix}frozen", index, 0, digest.hexdigest(), frozen=True)
        return
    for number in run.snapshot_rounds():
        of_round = digest.copy()
        for file in sorted(run.snapshot_folder(number).glob("*/[!.]*")):
            of_round.update(file.read_bytes())
        yield Entry(f"{prefix}round {number}", index, number, of_round.hexdigest())


def _way_of_playing(run: RunFolder) -> str:
    config = run.config()
    model = [config["model"]["name"], config["model"]["dtype"], run.info().get("model_revision")]
    model += run.info().get("policy_revisions", {}).values()
    # A newer key counts only once it is used, so that cells which an earlier release cached are found again.
    unused = {key: value for key, value in defaults_of(SamplingConfig).items() if key not in _FIRST_SAMPLING_KEYS}
    sampling = {key: value for key, value in config["sampling"].items() if (key, value) not in unused.items()}
    return json.dumps([model, sampling, config["policies"], config["evaluation"]["sampling"]])


class _Referee:
    """It plays one cell: exactly if the game is small enough, and otherwise on the same test deals as every other."""

    def __init__(self, game: Game, runs: Sequence[RunFolder], config: CrossplayConfig) -> None:
        self._game, self._runs, self._config, self._roster = game, runs, config, Roster(game)
        self.side, *self.others = sides(game)
        self.greedy = game.headline_play == "greedy" and not config.sampled
        self.metric = "return" if game.deals() else game.headline
        self.lower_is_better = self.metric in game.lower_is_better.get(policy_of(game, self.side), ())

    def __call__(self, row: Entry, column: Entry) -> Estimate:
        game = self._game
        lineup: dict[str, Player] = {}
        for side, entry in {self.side: row, **dict.fromkeys(self.others, column)}.items():
            run = self._runs[entry.run]
            model = ModelConfig.read(located_config(run)["model"] | {"device": self._config.device})
            frozen, bases = _frozen_players(game, run, self._config), bases_in_run(run, model)
            spec = frozen.get(side) or frozen.get(policy_of(game, side))
            greedy = self.greedy and not spec  # a frozen side samples, as it did in its run
            spec = spec or f"{run.path}@{run.snapshot_folder(entry.round).name}"
            (source,) = read_sources(game, {side: spec}, model, bases).values()
            sampling = SamplingConfig.read(getattr(source, "sampling", None) or run.config()["sampling"])
            lineup |= self._roster.lineup({side: source}, sampling, greedy)
        officials = {key: frozen[key] for key in game.officials}
        lineup |= self._roster.lineup(read_sources(game, officials, model, bases), sampling)
        evaluator = Evaluator(game, self._config.seed, self._roster.matches_that_fit(sampling))
        if not self.greedy and (table := evaluator.table(lineup)) is not None:
            return exactly(solve_table(game, table).value)
        subject = {self.side: partial(seats_of_side, game, self.side)}
        estimates = evaluator.contest([lineup], subject, self._config.games)[self.side]
        if self.metric not in estimates:
            raise SelfplayError(f"no match of {row.label} against {column.label} measured {self.metric}")
        return estimates[self.metric]


@contextmanager
def _cache(folder: Path) -> Iterator[dict[str, Estimate]]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock", timeout=0):
            (folder / "cells.jsonl").touch()
            cached = {}
            for line in (folder / "cells.jsonl").read_bytes().splitlines():
                with suppress(ValueError, TypeError, RecursionError):  # a torn cell is played again
                    key, *estimate = json.loads(line)
                    cached[key] = Estimate(*estimate)
            yield cached
    except Timeout:
        raise SelfplayError(f"{folder} is in use by another process") from None
    except OSError as error:
        raise SelfplayError(f"cannot write the table to {folder}: {error}. Choose another with folder=") from None


def _show(display: Display, players: Sequence[Entry], opponents: Sequence[Entry], cells: Cells, play: _Referee) -> None:
    shown = list(dict.fromkeys(entry for pair in cells for entry in pair))[:MAX_SHOWN]
    rows, columns = ([entry for entry in entries if entry in shown] for entries in (players, opponents))
    others = ", ".join(play.others)
    lines = [[r.label, *(f"{cells[r, c].mean:.3f}" if (r, c) in cells else "" for c in columns)] for r in rows]
    title = f"{play.metric} of {play.side} (rows) against {others} (columns)"
    display.table(title, Table(["", *(entry.label for entry in columns)], lines))

    gains = as_gains(cells, play.lower_is_better)

    def worst(entry: Entry, as_row: bool) -> str:
        if not (found := worst_against_earlier(gains, entry, as_row)):
            return ""
        cell = cells[entry, found[0]] if as_row else cells[found[0], entry]
        return f"{figure({'metric': play.metric, **cell._asdict()})}, {found[0].label}"

    rounds = [entry for entry in dict.fromkeys([*rows, *columns]) if not entry.frozen]
    lines = [[entry.label, worst(entry, True), worst(entry, False)] for entry in rounds]
    title = f"Each round's worst cell against its run's rounds so far, always as the {play.metric} of {play.side}"
    display.table(title, Table(["", f"worst for {play.side}", f"worst for {others}"], lines))
    if cycling := describe_cycling(gains, play.side, others):
        display.say(cycling)
    elif compares_rounds(cells):
        scope = "No round" if len(cells) == len(players) * len(opponents) else "In the cells so far, no round"
        display.say(f"{scope} does worse than an earlier one against the same opponent, beyond chance.")
