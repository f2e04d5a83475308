import os
import random
from pathlib import Path

import pytest

from selfplay import check_game, make_game
from selfplay.checks.conformance import ConformanceError, transcript
from selfplay.core.decision import Decision
from selfplay.games import game_names
from selfplay.games.kuhn.game import MOVES, Kuhn, KuhnState

NEED_OPTIONS = ("openenv", "textarena", "conversation", "agent")
GOLDEN = Path(__file__).parent / "golden"
EVERY_ROLE = {"players": 10, "roles": ["percival", "morgana", "mordred", "oberon"], "fifth_vote": "printed"}


@pytest.mark.parametrize(
    ("label", "options"),
    [
        *((name, {}) for name in game_names() if name not in NEED_OPTIONS),
        *((f"{name}-transcript", {"view": "transcript"}) for name in ("avalon", "recalltrace", "mindflayer")),
        ("avalon-compact", {"view": "compact"}),
    ],
)
def test_every_game_conforms(label, options):
    game, golden = make_game(label.partition("-")[0], **options), GOLDEN / f"{label}.txt"
    if os.environ.get("UPDATE_GOLDEN"):
        golden.write_text(transcript(game))
    check_game(game, matches=8, golden=golden)


@pytest.mark.parametrize("view", ["brief", "transcript", "compact"])
@pytest.mark.parametrize("options", [EVERY_ROLE, {"players": 7, "roles": ["percival", "oberon"]}])
def test_larger_avalon_tables_conform(view, options):
    check_game(make_game("avalon", view=view, **options), matches=2)


class Peeking(KuhnState):
    def ask(self):
        (d,) = super().ask()
        return [Decision(d.seat, d.role, MOVES, d.knowledge, lambda _: [{"role": "user", "content": str(self.cards)}])]


class GloballyRandom(KuhnState):
    def advance(self, moves):
        random.random()
        super().advance(moves)


class Sharing(KuhnState):
    def __init__(self, game, cards):
        super().__init__(game, cards)
        game.cards = cards

    def ask(self):
        self.cards = self.game.cards
        return super().ask()


class Overpaying(KuhnState):
    def payoffs(self):
        return [10 * payoff for payoff in super().payoffs()]


class Gullible(KuhnState):
    def read(self, decision, reply):
        return super().read(decision, reply) or "p"


class Endless(KuhnState):
    def advance(self, moves):
        pass


@pytest.mark.parametrize(
    ("state_type", "problem"),
    [
        (Peeking, "hidden from it"),
        (GloballyRandom, "global random"),
        (Sharing, "beside another match"),
        (Overpaying, "payoff_range"),
        (Gullible, "nonsense was read"),
        (Endless, "did not end"),
    ],
)
def test_a_broken_game_is_caught(state_type, problem):
    class Broken(Kuhn):
        def begin(self, deal, seed):
            return state_type(self, deal)

    with pytest.raises(ConformanceError, match=rf"seed \d+: .*{problem}"):
        check_game(Broken())


def test_a_changed_prompt_shows_as_a_diff(tmp_path):
    game = make_game("kuhn")
    (tmp_path / "old.txt").write_text(transcript(game).replace("ante 1", "ante 2"))
    with pytest.raises(ConformanceError, match=r"(?s)-seat 0 system.*ante 2"):
        check_game(game, matches=0, golden=tmp_path / "old.txt")
