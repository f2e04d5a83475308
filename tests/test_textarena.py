"""A seat of a TextArena game has all that it needs on every turn, under every kind of id and wrapper."""

import re
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
import textarena
from textarena.envs.registration import ENV_REGISTRY, EnvSpec

from selfplay import SelfplayError, make_game
from selfplay.core.forms import Choice, Text

KINDS = ("", "-train", "-raw")
ONE_OF_EACH_WRAPPING = {
    "TicTacToe-v0": 2,
    "KuhnPoker-v0": 2,
    "GuessTheNumber-v0": 1,
    "PigDice-v0": 2,
    "LightsOut-v0": 1,
    "LogicPuzzle-v0": 1,
    "SimpleBlindAuction-v0": 2,
    "SimpleNegotiation-v0": 2,
    "SecretMafia-v0": 6,
    "SettlersOfCatan-v0": 4,
}


def start(name, players=2, **options):
    return make_game("textarena", id=name, players=players, **options).start(0)


def say(state, *replies):
    for reply in replies:
        state.apply({state.decisions()[0].seat: reply})
    return state


def prompt(state):
    return state.decisions()[0].messages[0]["content"]


def assert_well_informed(state, turns=8):
    """Hold each prompt against all that the game has sent to that seat."""
    inbox, rules, boards = state._table.received, {}, {}
    for turn in range(turns):
        if state.done:
            return
        (decision,) = state.decisions()
        text, seat = prompt(state), decision.seat
        for message in inbox[seat]:
            if message.kind in ("PROMPT", "GAME_BOARD"):
                (rules if message.kind == "PROMPT" else boards)[seat] = message.text
            elif message.is_new and message.kind != "PLAYER_ACTION":
                assert message.text.strip() in text
        assert rules[seat].strip() in text and boards.get(seat, "").strip() in text
        assert prompt(state.copy()) == text
        say(state, state.game.bot("random")(decision, turn))


def test_the_games_below_have_every_wrapper_that_is_registered():
    def wrappers(names):
        return {wrapper for name in names for wrapper in ENV_REGISTRY[name].default_wrappers or [None]}

    assert wrappers(name + kind for name in ONE_OF_EACH_WRAPPING for kind in KINDS) == wrappers(ENV_REGISTRY)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("name", "players"), ONE_OF_EACH_WRAPPING.items())
def test_every_turn_has_the_rules_the_board_and_the_news(name, players, kind, capsys):
    assert_well_informed(start(name + kind, players), turns=5)
    assert not capsys.readouterr().out


def offline_games():
    """Name the first id of each game, but for those that would download words or ask a hosted model."""
    first = {spec.entry_point: name for name, spec in reversed(ENV_REGISTRY.items())}
    for entry_point, name in first.items():
        source = Path(textarena.__file__).parents[1] / f"{entry_point.partition(':')[0].replace('.', '/')}.py"
        is_broken = name.startswith("CharacterConclave")  # it raises at the first move
        if (
            source.exists()
            and not is_broken
            and not re.search("nltk|word_lists|OpenRouter", source.read_text(encoding="utf-8"))
        ):
            yield name


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(offline_games()))
def test_every_game_that_runs_offline_informs_its_seats(name):
    for players in (2, 1, 3, 4, 6):
        try:
            start(name, players)
        except SelfplayError as error:
            refusal = str(error)
            continue
        for kind in KINDS:
            assert_well_informed(start(name + kind, players))
        return
    assert re.search("newer Python|FileNotFoundError|No module named", refusal)


@pytest.mark.parametrize("kind", KINDS)
def test_a_seat_remembers_earlier_turns_and_knows_who_spoke(kind):
    state = say(start(f"SimpleNegotiation-v0{kind}"), "I badly need wood.", "What for?", "A boat.")
    assert re.search(
        r"(?s)\[Player 0\] \[?I badly need.*\[Player 1\] \[?What for.*\[Player 0\] \[?A boat", prompt(state)
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["TicTacToe-v0", "PigDice-v0", "LiarsDice-v0-small"])
def test_a_seat_is_told_why_its_move_was_refused(name, kind):
    assert "attempted an invalid move" in prompt(say(start(name + kind, listed_moves=False), "[nonsense]"))


def test_a_whole_log_is_what_textarena_shows_and_a_short_prompt_stays_short():
    env, moves = textarena.make("TicTacToe-v0"), ("[4]", "[0]", "[8]")
    env.reset(num_players=2, seed=0)
    for move in moves:
        env.step(move)
    whole, short, raw = (prompt(say(start(f"TicTacToe-v0{kind}"), *moves)) for kind in KINDS)
    assert whole == raw == env.get_observation()[1].strip()
    assert (whole.count("Current Board"), short.count("Current Board")) == (4, 1)


@pytest.mark.parametrize("kind", KINDS)
def test_listed_moves_are_this_turns_and_only_the_game_lists_them(kind):
    assert say(start(f"TicTacToe-v0{kind}"), *["[0]", "[1]", "[2]", "[4]", "[3]", "[5]"]).decisions()[0].form == Choice(
        ("[6]", "[7]", "[8]")
    )
    assert say(start(f"Snake-v0{kind}"), "[up]").decisions()[0].form == Choice(("[up]", "[down]", "[left]", "[right]"))
    assert say(start(f"SantoriniBaseFixed-v0{kind}"), "[N1C2C3B2]").decisions()[0].form == Text()
    assert say(start(f"TwoDollar-v0{kind}"), "Valid moves: [Accept] [Propose] $1.99").decisions()[0].form == Text()


@pytest.mark.parametrize(
    ("name", "players", "replies", "ending", "returns"),
    [
        ("Countdown-v0", 1, ["[nonsense]"], "invalid_move", [-1]),
        ("PublicGoodsGame-v0", 2, ["[nonsense]"], "turn_limit", [-1, 0]),
        ("Poker-v0-small", 2, ["[nonsense]", "[nonsense]", "[fold]"], "invalid_move", [-1, 1]),
    ],
)
def test_invalid_moves_lose(name, players, replies, ending, returns):
    state, said = start(name, players, max_turns=60), cycle(replies)
    while not state.done:
        say(state, next(said))
    assert (state.ending.reason, state.returns()) == (ending, returns)


@pytest.mark.parametrize("name", ["PublicGoodsGame-v0", "Poker-v0-small"])
def test_a_table_of_blunderers_neither_hangs_nor_overpays(name):
    game, outcomes = make_game("textarena", id=name, max_turns=30), []
    for seed in range(3):
        state = game.start(seed)
        while not state.done:
            say(state, game.bot("random")(state.decisions()[0], 100 * seed + sum(state.answered) + 1))
        outcomes.append((state.ending.reason, state.returns()))
    assert ("invalid_move", [-1, -1]) in outcomes and max(max(returns) for _, returns in outcomes) <= 1


class Dice(textarena.Env):
    def reset(self, num_players, seed=None):
        self.state = textarena.SinglePlayerState(num_players, seed)
        self.state.reset({}, lambda player_id, game_state: f"You threw {np.random.random()}.")

    def step(self, action):
        raise KeyError(action)


def test_numpy_draws_repeat_and_a_games_own_fault_is_a_short_error(monkeypatch):
    monkeypatch.setitem(ENV_REGISTRY, "Dice-v0", EnvSpec("Dice-v0", Dice, None))
    before = np.random.get_state()[1].copy(), np.random.get_state()[2]
    assert prompt(start("Dice-v0", 1)) == prompt(start("Dice-v0", 1))
    assert (np.random.get_state()[1] == before[0]).all() and np.random.get_state()[2] == before[1]
    with pytest.raises(SelfplayError, match="Dice-v0 failed on 'again': KeyError"):
        say(start("Dice-v0", 1), "again")
