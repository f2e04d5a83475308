"""What fixed ways of talking win in Avalon. Only the speech is scripted, and the `talker` bot does all else.

python benchmarks/talk_scripts.py
"""

import argparse
from collections.abc import Callable, Mapping
from random import Random

from selfplay import make_game
from selfplay.core.game import Game
from selfplay.core.seeds import derive
from selfplay.core.state import State
from selfplay.evaluation.intervals import rate
from selfplay.games.avalon.rules import GOOD_WINS, Knowledge, Team
from selfplay.games.avalon.talk import ACCUSE, NOTHING, TRUST, sentence
from selfplay.results.tables import percentage

Script = Callable[[Knowledge], str]


def say(accused: Team = (), trusted: Team = ()) -> str:
    claims = [*(sentence(ACCUSE, seat) for seat in accused), *(sentence(TRUST, seat) for seat in trusted)]
    return " ".join(claims) or sentence(NOTHING)


def retracts(known: Knowledge) -> str:
    return say(trusted=known.sight.evil) if known.board.phase == "assassinate" else say(known.sight.evil[:1])


def vouches_for_winners(known: Knowledge) -> str:
    return say(trusted=tuple(seat for quest in known.board.quests if not quest.lost for seat in quest.team))


def evil(script: Script) -> dict[str, Script]:
    return {"assassin": script, "minion": script}


SCRIPTS: dict[str, Mapping[str, Script]] = {
    "All talk as the bot does": {},
    "Good is silent": dict.fromkeys(("merlin", "servant"), lambda known: say()),
    "Merlin accuses, and retracts before the shot": {"merlin": retracts},
    "Merlin names all of Evil": {"merlin": lambda known: say(known.sight.evil)},
    "Servants vouch for winners, to draw the shot": {"servant": vouches_for_winners},
    "Evil is silent": evil(lambda known: say()),
    "Evil repeats one accusation": evil(lambda known: say(known.unmarked[:1], known.sight.evil)),
}


def play(game: Game, seed: int, scripts: Mapping[str, Script]) -> State:
    state, bot = game.begin(game.deal(Random(derive(seed, "test")), "test"), seed), game.bot("talker")
    while not state.done:
        turn = sum(state.answered)
        state.apply(
            {
                d.seat: scripts[d.role](d.knowledge)
                if d.role in scripts and d.knowledge.aside == "speak"
                else bot(d, derive(seed, turn, d.seat))
                for d in state.decisions()
            }
        )
    return state


def good_wins(name: str, matches: int) -> list[bool]:
    game = make_game("avalon", talk=True, view="transcript")
    endings = (play(game, seed, SCRIPTS[name]).ending for seed in range(matches))
    return [ending is not None and ending.reason == GOOD_WINS for ending in endings]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--matches", type=int, default=1000)
    matches = parser.parse_args().matches
    print("| Speech | Good wins, % |\n|---|---|")
    for name in SCRIPTS:
        print(f"| {name} | {percentage(*rate(good_wins(name, matches))[:3])} |", flush=True)
