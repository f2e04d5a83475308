from itertools import product

import pytest
from helpers import load, random_adapter, sampler_for

from selfplay import make_game
from selfplay.arena.arena import play
from selfplay.arena.seating import deal_matches
from selfplay.config.sections import SamplingConfig
from selfplay.evaluation.exact import solve_table, tabulate
from selfplay.evaluation.intervals import average
from selfplay.lm.player import ModelPlayer
from selfplay.players.bot import BotPlayer

GAME = make_game("kuhn")


def solve(game, probabilities):
    return solve_table(game, tabulate(game, probabilities))


def solved(bet):
    return solve(GAME, lambda decisions: [[1 - bet(*d.knowledge), bet(*d.knowledge)] for d in decisions])


def equilibrium(a):
    table = {"": (a, 0, 3 * a), "pb": (0, a + 1 / 3, 1), "p": (1 / 3, 0, 1), "b": (0, 1 / 3, 1)}
    return lambda card, history: table[history][card]


@pytest.mark.parametrize(
    ("history", "high", "low"), [("bp", 1, 1), ("pbp", -1, -1), ("pp", 1, -1), ("bb", 2, -2), ("pbb", 2, -2)]
)
def test_payoffs(history, high, low):
    for deal, payoff in (((2, 0), high), ((0, 1), low)):
        state = GAME.begin(deal, 0)
        for turn, move in enumerate(history):
            state.apply({turn % 2: move})
        assert state.done
        assert state.returns() == [payoff, -payoff]


def test_a_seat_has_six_prompts_whatever_the_rival_holds():
    prompts = {}
    for deal, history in product(GAME.deals(), ["", "p", "b", "pb"]):
        state = GAME.begin(deal, 0)
        for turn, move in enumerate(history):
            state.apply({turn % 2: move})
        (decision,) = state.decisions()
        assert prompts.setdefault((deal[decision.seat], history), decision.messages) == decision.messages
    assert len({str(messages) for messages in prompts.values()}) == 12


@pytest.mark.parametrize(
    ("bet", "expected"),
    [
        (lambda card, history: 0.5, (1 / 8, 1 / 2, 5 / 12, 11 / 12, 11 / 24)),
        (lambda card, history: 1, (0, 1 / 3, 1 / 3, 2 / 3, 1 / 3)),
        (lambda card, history: 0, (0, 1, 1, 2, 1)),
        (lambda card, history: card == 2, (0, 1 / 6, 1 / 3, 1 / 2, 1 / 4)),
        *((equilibrium(a), (-1 / 18, -1 / 18, 1 / 18, 0, 0)) for a in (0, 1 / 6, 1 / 5, 1 / 3)),
    ],
)
def test_exact_values(bet, expected):
    solution = solved(bet)
    measured = (solution.value, *solution.best_responses, solution.nash_conv, solution.exploitability)
    assert measured == pytest.approx(expected, abs=1e-12)


def test_reward_is_not_skill():
    passive, best = solved(lambda card, history: 0), solve(GAME, BotPlayer(GAME, "equilibrium").option_probabilities)
    assert passive.value > best.value
    assert passive.exploitability > best.exploitability == pytest.approx(0, abs=1e-12)


def test_unreadable_mass_goes_to_the_move_that_play_falls_back_on():
    garbling = solve(GAME, lambda decisions: [[0.1, 0.5]] * len(decisions))
    assert (garbling.value, garbling.exploitability) == pytest.approx((1 / 8, 11 / 24))


def test_a_models_exact_value_agrees_with_its_sampled_play():
    model = load()
    player = ModelPlayer("player", model.chat, sampler_for(model), random_adapter(model), SamplingConfig(temperature=2))
    sampled = average([e.returns[0] for e in play(deal_matches(GAME, {"player": player}, "test", 0, 6000))])
    assert sampled.low < solve(GAME, player.option_probabilities).value < sampled.high
