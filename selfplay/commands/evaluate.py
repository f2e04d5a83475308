"""`selfplay evaluate` measures players against each other on held-out matches."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from selfplay.arena.seating import Lineup, seats_of_side
from selfplay.commands.compose.seating import source_run, trained_players
from selfplay.config.commands import EvaluateConfig
from selfplay.core.game import Game
from selfplay.evaluation.hooks.runner import HookRunner
from selfplay.evaluation.hooks.seated import hooks_for, subjects_among
from selfplay.evaluation.matches import Estimates, Evaluator, eval_rows, match_records
from selfplay.players.roster import Roster
from selfplay.players.sources import models_of, sources_for
from selfplay.results.caveats import refuse_unscored
from selfplay.results.replays import episodes_name
from selfplay.results.report import write_report
from selfplay.results.verdict import verdict_of
from selfplay.runs.folder import Row, RunFolder
from selfplay.runs.places import located_config
from selfplay.runs.records import hooks_folder, records_file
from selfplay.runs.splits import keep_splits
from selfplay.runs.usage import usage_lines
from selfplay.support.errors import SelfplayError
from selfplay.support.secrets import marked_like
from selfplay.training.opening import already_finished, new_folder, opened, ranks_for

log = logging.getLogger(__name__)


def run_evaluation(
    values: Mapping[str, Any], skip_finished: bool = False, command_line: Sequence[str] = ()
) -> RunFolder:
    config = EvaluateConfig.read(values)
    game, resolved = config.make_game(), marked_like(values, config.model_dump(mode="json"))
    keep_splits(game, [config.from_run, *config.players.values()])
    contests = [(players, sources_for(config, game, players), keys) for players, keys in _contests(config, game)]
    hooks = hooks_for(config.hooks, {key: sources[key] for _, sources, keys in contests for key in keys})
    with ranks_for(config, [model for _, sources, _ in contests for model in models_of(sources)]) as ranks:
        path = ranks.from_leader(config.run_dir or new_folder(f"{game.name}-evaluate"))
        if skip_finished and already_finished(ranks, path, "evaluate", resolved, game):
            return RunFolder(path)
        with (
            opened(ranks, path, "evaluate", resolved, game) as (run, display),
            closing(Roster(game, config, run.path)) as roster,
        ):
            run.note_command_line(command_line)
            display.status(f"playing {config.games:,} matches of {game.setting}")
            lineups = [
                [roster.lineup(sources, config.sampling, greedy) for greedy in (False, True)]
                for _, sources, _ in contests
            ]
            for sampler in roster.samplers.values():
                display.say(sampler.predictor.model.summary)
            _check_judges(config, game, lineups[0][False])
            in_flight = config.matches_in_flight or roster.matches_that_fit(config.sampling)
            completions: list[list[Row]] | None = [] if config.keeps_completions(game) else None
            evaluator = Evaluator(
                game, config.seed, in_flight, config.logged_episodes, ranks, by_role=True, completions=completions
            )
            rows: list[Row] = []
            records: list[Row] = []
            for (players, _, keys), both in zip(contests, lineups, strict=True):
                for key, estimates in _measured(evaluator, config, both, keys).items():
                    measured = eval_rows(game, "evaluate", 0, key, _opponent(game, players, key), estimates)
                    rows += [row | {"player": players[key]} for row in measured]
                    records += match_records("evaluate", 0, key, estimates)
            if hooks:
                display.status(f"running {', '.join(hook.label for hook in hooks)}")
                seated = {key: both[0][key] for (*_, keys), both in zip(contests, lineups, strict=True) for key in keys}
                folder = run.path / hooks_folder("evaluate", 0)
                runner = HookRunner(hooks, subjects_among(seated), game, ranks, in_flight, folder)
                hook_rows, hook_records = runner.run("evaluate", 0)
                rows, records = rows + hook_rows, records + hook_records
            run.rewind({})
            run.log(rows)
            run.log(records, records_file("evaluate", 0))
            run.log_completions({"stage": "evaluate", "round": 0}, completions or ())
            run.log_episodes(episodes_name("evaluate", 0), evaluator.kept)
            refuse_unscored(rows, evaluator.kept, game.first_skip)
            if ranks.leads:
                write_report(run, rows, "finished")
                display.stage(rows, run.info())
                display.closing(run, "\n".join([str(verdict_of(run, "finished", rows)), *usage_lines(run.usage)]))
    return RunFolder(run.path)


def _contests(config: EvaluateConfig, game: Game) -> list[tuple[dict[str, str], list[str]]]:
    """Say who plays, and who is measured. A run's sides are measured as the run did: one by one, or together."""
    players, trained, run = config.players_of(game), trained_players(config, game), source_run(config)
    against = run.config()["evaluation"]["against"] if run else None
    if run and len(trained) > 1 and (against == "initial" or (against == "auto" and not game.measured_by_bot)):
        initial = dict.fromkeys(trained, f"{run.path}@warm_start")
        return [(players | initial | {policy: spec}, [policy]) for policy, spec in trained.items()]
    if run and len(trained) > 1 and against != "rivals":
        return [(players | {policy: spec}, [policy]) for policy, spec in trained.items()]
    return [(players | trained, [key for key in players if key not in game.officials])]


def _check_judges(config: EvaluateConfig, game: Game, lineup: Lineup) -> None:
    """A run is measured by the judge that it has, as it is continued with it. Only another judge is refused."""
    try:
        game.check_judges(lineup)
    except SelfplayError as error:
        stored = located_config(run)["players"] if (run := source_run(config)) else None
        if stored is None or any(stored.get(key) != config.players.get(key) for key in game.officials):
            raise
        log.warning("warning: the run's figures and these rest on a judge that a new run would refuse. %s", error)


def _measured(
    evaluator: Evaluator, config: EvaluateConfig, lineups: Sequence[Lineup], keys: Sequence[str]
) -> dict[str, Estimates]:
    """`lineups` are the sampling one and the greedy one."""
    game, subjects = evaluator.game, {key: partial(seats_of_side, evaluator.game, key) for key in keys}
    results = evaluator.both_ways(lambda greedy: [lineups[greedy]], subjects, config.games, config.both_ways)
    exact = evaluator.exact(lineups[False])
    return {key: exact | estimates if key in game.policy_names else estimates for key, estimates in results.items()}


def _opponent(game: Game, players: Mapping[str, str], key: str) -> str:
    others = [spec for other, spec in players.items() if other not in (key, game.policies.get(key), *game.officials)]
    return ", ".join(dict.fromkeys(others)) or players[key]
