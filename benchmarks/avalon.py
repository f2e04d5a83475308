"""Measures Avalon's bots, and trained runs against them: as a whole side, and in one seat as AvalonBench does.

Finished evaluations in the folder are reused, so the command can be stopped and repeated.
"""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import selfplay
from selfplay.core.seeds import derive, fingerprint
from selfplay.evaluation.intervals import rate
from selfplay.results.tables import figure, percentage
from selfplay.runs.folder import Row, RunFolder

BOTS = ("naive", "logic", "bayes")
RIVAL = {"good": "evil", "evil": "good"}


def play(root: Path, measured: str, players: Mapping[str, str], games: int, **env: Any) -> dict[str, Row]:
    """Play greedily, on a seed that no run has seen. A run among the players brings its own view."""
    run = RunFolder(root / fingerprint([sorted(players.items()), games, sorted(env.items())]))
    if not (run.path / "run.json").exists() or run.status() != "finished":
        selfplay.evaluate(players=players, env=env, games=games, both_ways=False, seed=100, run_dir=run, quiet=True)
    return {row["metric"]: row for row in run.metrics if row["policy"] == measured}


def bots(root: Path, games: int) -> None:
    print("Good's wins, Good by row and Evil by column:", *BOTS)
    for good in BOTS:
        cells = (play(root, "good", {"good": good, "evil": evil}, games)["win_rate"] for evil in BOTS)
        print(good, *map(figure, cells), sep=" | ", flush=True)
    for shot in ("chosen", "anyone"):
        row = play(root, "good", dict.fromkeys(RIVAL, "logic"), 4 * games, fifth_vote="printed", assassination=shot)
        print(f"Five logic bots, printed rule, assassination={shot}: {figure(row['win_rate'])}", flush=True)


def one_seat(player: str, role: str, games: int) -> str:
    """Seat the player in the first seat that has the role, with naive bots in the other four."""
    loaded = None if player in BOTS else selfplay.load_policy(player, "good" if role == "servant" else "evil")
    game, wins = loaded.game if loaded else selfplay.make_game("avalon"), []
    for number in range(games):
        state = game.start(derive("one seat", number))
        seat = state.roles.index(role)
        while not state.done:
            seeds = {d.seat: derive("one seat", number, sum(state.answered), d.seat) for d in state.decisions()}
            replies = {
                d.seat: game.bot(player if d.seat == seat and not loaded else "naive")(d, seeds[d.seat])
                for d in state.decisions()
            }
            state.apply(replies | {d.seat: loaded(d) for d in state.decisions() if loaded and d.seat == seat})
        wins.append(state.metrics(seat)["win_rate"])
    return percentage(*rate(wins)[:3])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", help="without any, the bots play each other")
    parser.add_argument("--folder", type=Path, default=Path("outputs/avalon-matches"))
    parser.add_argument("--games", type=int, default=1000)
    parser.add_argument("--against", nargs="*", default=BOTS)
    parser.add_argument("--one-seat", action="store_true", help="also seat each run alone among naive bots")
    arguments = parser.parse_args()
    root, games = arguments.folder, arguments.games
    if not arguments.runs:
        bots(root, games)
    for run in arguments.runs:
        for side, rival in RIVAL.items():
            cells = {bot: play(root, side, {side: run, rival: bot}, games)["win_rate"] for bot in arguments.against}
            print(run, side, *(f"{bot} {figure(row)}" for bot, row in cells.items()), sep=" | ", flush=True)
    for player in ("naive", *arguments.runs) if arguments.one_seat else ():
        figures = (f"{role} {one_seat(player, role, games)}" for role in ("assassin", "servant"))
        print(f"{player} in one seat", *figures, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
