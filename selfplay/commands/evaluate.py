"""`selfplay evaluate` measures players against each other on held-out matches."""

from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import Any

from selfplay.arena.seating import seats_of_side
from selfplay.commands.opening import already_finished, new_folder, opened, ranks_for
from selfplay.config import EvaluateConfig
from selfplay.evaluation.matches import Evaluator, eval_rows, match_records
from selfplay.players.roster import Roster
from selfplay.players.sources import models_of, read_sources
from selfplay.runs.folder import Row, RunFolder
from selfplay.runs.records import records_file
from selfplay.runs.replays import episodes_name
from selfplay.runs.report import write_report


def run_evaluation(values: Mapping[str, Any], skip_finished: bool = False) -> RunFolder:
    config = EvaluateConfig.read(values)
    game, resolved = config.make_game(), config.model_dump(mode="json")
    players = config.players_of(game)
    sources = read_sources(game, players, config.model)
    with ranks_for(config, models_of(sources)) as ranks:
        path = ranks.from_leader(config.run_dir or new_folder(f"{game.name}-evaluate"))
        if skip_finished and already_finished(ranks, path, "evaluate", resolved, game):
            return RunFolder(path)
        with (
            opened(ranks, path, "evaluate", resolved, game) as (run, display),
            closing(Roster(game, config)) as roster,
        ):
            display.status(f"playing {config.games:,} matches of {game.setting}")
            lineups = {greedy: roster.lineup(sources, config.sampling, greedy) for greedy in (False, True)}
            for sampler in roster.samplers.values():
                display.say(sampler.predictor.model.summary)
            in_flight = config.matches_in_flight or roster.matches_that_fit(config.sampling)
            evaluator = Evaluator(game, config.seed, in_flight, config.logged_episodes, ranks)
            subjects = {key: partial(seats_of_side, game, key) for key in players if key not in game.officials}
            results = evaluator.both_ways(lambda greedy: [lineups[greedy]], subjects, config.games, config.both_ways)
            exact = evaluator.exact(lineups[False])
            rows: list[Row] = []
            records: list[Row] = []
            for key, estimates in results.items():
                others = [
                    spec
                    for other, spec in players.items()
                    if other not in (key, game.policies.get(key), *game.officials)
                ]
                opponent = ", ".join(dict.fromkeys(others)) or players[key]
                estimates = exact | estimates if key in game.policy_names else estimates
                measured = eval_rows(game, "evaluate", 0, key, opponent, estimates)
                rows += [row | {"player": players[key]} for row in measured]
                records += match_records("evaluate", 0, key, estimates)
            run.rewind({})
            run.log(rows)
            run.log(records, records_file("evaluate", 0))
            run.log_episodes(episodes_name("evaluate", 0), evaluator.kept)
            if ranks.leads:
                write_report(run, rows)
                display.stage(rows)
                display.closing(run)
    return RunFolder(run.path)
