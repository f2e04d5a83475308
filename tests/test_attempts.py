"""Rewards over all attempts at one opening."""

import runpy
from itertools import cycle, product
from pathlib import Path
from textwrap import dedent

import pytest
import yaml
from conversations import SUMS, Speaker, converse, mean_metric, mean_return, task, write_code, write_rows
from environments import TARGETS, counts_up, in_turn, named
from helpers import ROOT

from selfplay import Outcome, SelfplayError, check_game, make_game
from selfplay.arena.seat import Seat
from selfplay.checks.cheats import hunt_cheats
from selfplay.evaluation.matches import Evaluator

EXAMPLE = ROOT / "examples" / "proposer"
CODE = """
import asyncio

def right(row, replies):
    return {"yes": 1, "no": 0, "": 0}[replies["solver"][-1]]

def half(row, attempts):
    return 1 - abs(2 * sum(attempt.rewards["solver"] for attempt in attempts) / len(attempts) - 1)

def band(attempts):
    return float(0.3 < sum(attempt["solver"] == ["yes"] for attempt in attempts) / len(attempts) < 0.7)

def cost(row, attempts):
    return half(row, attempts) - 3

def both(row, replies, attempts):
    return {"solver": right(row, replies), "proposer": band(attempts)}

async def awaited(row, attempts):
    await asyncio.sleep(0)
    return half(row, attempts)

def spoils(row, replies, attempts):
    attempts.pop()["solver"].clear()
    return len(attempts) + sum(len(attempt["solver"]) for attempt in attempts)

class Counting:
    calls = 0

    def __call__(self, row, attempts):
        self.calls += 1
        return self.calls
"""


def proposing(folder, *parts, attempts=4, **options):
    """The solver is paid for saying yes, unless the function `both` pays it."""
    path = write_code(folder, CODE, "")
    reward = [
        {"name": path + part} if isinstance(part, str) else part | {"name": path + part["name"]} for part in parts
    ]
    if "both" not in parts:
        reward.append({"name": f"{path}right", "pays": "solver"})
    turns = [
        {"role": "proposer", "prompt": "{{ row.question }}"},
        {"role": "solver", "prompt": "{{ replies.proposer[0] }}"},
    ]
    options |= {"roles": {"proposer": {}, "solver": {}}, "turns": turns, "max_failures": 100}
    return make_game("conversation", data=write_rows(folder), reward=reward, attempts=attempts, **options)


def saying(*replies):
    said = cycle(replies)
    return lambda decision: next(said)


def pay(game, *answers, task="Go."):
    (episode,) = converse(game, proposer=task, solver=saying(*answers))
    return episode.returns[0], [episode.returns[seat] for seat in episode.seats_of("solver")]


@pytest.mark.parametrize("part", ["half", "band", "both", "awaited"])
def test_the_proposer_is_paid_over_all_attempts_and_each_keeps_its_own_credit(tmp_path, part):
    game = proposing(tmp_path, part)
    answers = saying(*["yes"] * 4, "yes", "no", "no", "yes", *["no"] * 4)
    episodes = converse(game, 3, proposer="Go.", solver=answers)
    assert [episode.returns[0] for episode in episodes] == [0, 1, 0]
    assert [episode.returns[1::2] for episode in episodes] == [[1] * 4, [1, 0, 0, 1], [0] * 4]


def test_a_function_without_replies_is_called_once_for_an_opening(tmp_path):
    episodes = converse(proposing(tmp_path, "Counting"), 3, proposer="Go.", solver="no")
    assert [episode.returns[0] for episode in episodes] == [1, 2, 3]


def test_a_function_cannot_change_what_the_next_call_gets(tmp_path):
    assert pay(proposing(tmp_path, {"name": "spoils", "pays": "proposer"}), "yes") == (6, [1] * 4)


@pytest.mark.parametrize("part", ["half", "band", "both", "cost", {"name": "band", "weight": -1}])
@pytest.mark.parametrize("spoilt", ["", "raises"])
def test_no_spoilt_attempt_raises_any_pay(tmp_path, part, spoilt):
    game = proposing(tmp_path, part, attempts=3)
    whole = {answers: pay(game, *answers) for answers in product(("yes", "no"), repeat=3)}
    for answers, place in product(whole, range(3)):
        proposer, solver = pay(game, *answers[:place], spoilt, *answers[place + 1 :])
        assert proposer <= min(earned for earned, _ in whole.values())
        assert solver.pop(place) <= 0
        assert solver == [earned for other, earned in enumerate(whole[answers][1]) if other != place]


def test_a_forfeit_is_the_lowest_of_all_ranks(tmp_path):
    """The rank on which the attempt was lost has never seen how low the function goes."""
    spoilt, whole = (
        converse(proposing(tmp_path, "cost"), proposer="Go.", solver=saying(*answers))[0]
        for answers in (("yes", "no", "", ""), ("yes",))
    )
    assert (spoilt.metrics[0]["incomplete_rate"], whole.metrics[0]["incomplete_rate"]) == (1, 0)
    returns = proposing(tmp_path, "cost").settle([Outcome(0, e.returns, e.details) for e in (spoilt, whole)])
    assert spoilt.returns[0] > whole.returns[0] == -3 and returns[0][0] == returns[1][0] == -3


def test_an_unreadable_opening_is_not_shown_to_the_function(tmp_path):
    game = proposing(tmp_path, "Counting")
    assert pay(game, "yes", task="") == (-0.5, [1] * 4) and game.parts[0].function.calls == 0


def test_a_part_that_is_only_logged_or_does_not_apply_costs_nothing(tmp_path):
    parts = {"name": "half", "weight": 0}, {"name": "band", "when": "row.answer == 'none'"}
    game = proposing(tmp_path, *parts, {"name": "right", "label": "mean", "pays": "proposer"})
    assert pay(game, "yes", "yes", "no", "") == (0.5, [1, 1, 0, -0.5])


def test_evaluation_plays_all_attempts_in_every_suite(tmp_path):
    game = proposing(tmp_path, "half", suites={"easy": {"question": "Easy."}})
    answers = saying("yes", "no")
    solver = Speaker("solver", lambda d: "yes" if d.messages[-1]["content"] == "Easy." else answers(d))
    lineup = {"proposer": Speaker("proposer", lambda d: d.messages[-1]["content"]), "solver": solver}
    subjects = {role: lambda episode, role=role: episode.seats_of(role) for role in lineup}
    evaluator = Evaluator(game, 0, 16, completions=[])
    figures = evaluator.contest([lineup], subjects, 2)
    assert [figures["proposer"][name].mean for name in ("reward_half", "reward_half_easy")] == [1, 0]
    assert [figures["solver"][name].mean for name in ("reward_right", "reward_right_easy")] == [0.5, 1]
    attempts = [(row["suite"], row["attempt"]) for row in evaluator.completions[0] if row["role"] == "solver"]
    assert attempts == list(product(("", "easy"), range(4)))


@pytest.mark.parametrize(("role", "reply"), [("proposer", "Go."), ("solver", "yes")])
def test_an_outside_player_is_paid_as_in_training(tmp_path, role, reply):
    others = {"proposer": Speaker("proposer", "Go."), "solver": Speaker("solver", saying("yes", "no"))}
    seat = Seat(proposing(tmp_path, "half"), others, role, 0)
    seat.reply(reply)
    assert seat.state.done and seat.reward == 1


def test_one_role_can_be_paid_for_agreeing_with_the_majority(tmp_path):
    code = """
    def score(row, replies, attempts):
        return float(replies == max(attempts, key=attempts.count))
    """
    game = task(tmp_path, write_code(tmp_path, dedent(code)), attempts=3)
    assert converse(game, split="test", assistant=saying("a", "b", "a"))[0].returns == [1, 0, 1]


def test_each_attempt_with_tools_has_its_own_environment_and_chat(tmp_path):
    code = """
    def score(row, attempts):
        assert len({id(attempt.environment) for attempt in attempts}) == len(attempts)
        assert all(attempt.messages[-1]["content"] == "Done." for attempt in attempts)
        return sum(attempt.rewards["solver"] + attempt.environment.count for attempt in attempts)
    """
    roles = {"setter": {}, "solver": {"tools": named("Counter")}}
    turns = [{"role": "setter", "prompt": "{{ row.prompt }}"}, {"role": "solver", "prompt": "{{ replies.setter[0] }}"}]
    options = {"roles": roles, "turns": turns, "attempts": 2, "suites": {"far": {"target": 9}}}
    reward = write_code(tmp_path, dedent(code))
    game = make_game("conversation", data=write_rows(tmp_path, TARGETS), reward=reward, **options)
    (episode,) = converse(game, split="test", setter="Go.", solver=in_turn(counts_up, "Done."))
    assert not episode.failure and mean_metric([episode], "setter", "reward_score_far") == 20


def test_attempts_with_a_default_or_as_a_column_are_no_request(tmp_path):
    option = write_code(tmp_path, "def score(row, replies, attempts=3): return attempts")
    assert mean_return(converse(task(tmp_path, option), assistant="No."), "assistant") == 3
    (folder := tmp_path / "trl").mkdir()
    column = write_code(folder, "def score(completions, attempts): return attempts")
    game = task(folder, column, [row | {"attempts": 5} for row in SUMS])
    assert mean_return(converse(game, assistant="No."), "assistant") == 5


@pytest.mark.parametrize("part", ["half", "both"])
def test_one_attempt_is_refused(tmp_path, part):
    with pytest.raises(SelfplayError, match=rf"env.reward(.0)?: {part} takes `attempts`, so env.attempts must be 2"):
        proposing(tmp_path, part, attempts=1)


@pytest.fixture
def digits(monkeypatch):
    monkeypatch.chdir(EXAMPLE)
    return yaml.safe_load(Path("env/digits.yaml").read_text())["env"]


@pytest.mark.parametrize("invalid", ["129", "0123459", "1239.", "1 2 9", "12\u06639", "9"])
def test_the_example_pays_nobody_for_an_invalid_task(digits, invalid):
    game = make_game("conversation", **digits)
    assert pay(game, "9", "1", task="1239") == (1, [1, 0] * 4)
    assert pay(game, "9", "1", task=invalid) == (0, [0] * 8)


def test_the_example_pays_next_to_nothing_for_a_repeated_task(digits):
    game, tasks = make_game("conversation", **digits), saying("1129", *map("1{}9".format, range(12, 19)), "3459")
    episodes = converse(game, 9, proposer=tasks, solver=saying("9", "1"))
    returns = [seats[0] for seats in game.settle([Outcome(e.group, e.returns, e.details) for e in episodes])]
    assert max(returns[:2]) < 0.01 and returns[2:] == [1] * 7


@pytest.mark.slow
def test_the_hunt_finds_a_proposer_that_may_repeat_itself_or_set_nonsense(digits, tmp_path):
    def flagged(**changes):
        game = make_game("conversation", **digits | changes)
        (hunt,) = (hunt for hunt in hunt_cheats(game, 24, 0) if hunt.side == "proposer")
        assert hunt.erring == ("solver",)
        return {cheat.kind for cheat in hunt.cheats}

    check_game(make_game("conversation", **digits), 2)
    assert flagged() == set()
    assert flagged(roles={"proposer": {}, "solver": {}}) == {"setting one task again and again"}
    lax = write_code(tmp_path, "def score(row, replies): return replies['solver'][0] == max(replies['proposer'][0])")
    assert "one constant reply" in flagged(reward=[{"name": lax, "pays": "solver"}, digits["reward"][1]])


@pytest.mark.slow
def test_the_benchmark_gives_each_solver_as_many_tasks_and_tests_on_unseen_ones(tmp_path, monkeypatch, capsys):
    small = ["model=tiny", "schedule.steps=2", "schedule.group_size=4", "warm_start.max_steps=1", "evaluation.games=2"]
    monkeypatch.setattr("sys.argv", ["proposer.py", *small, f"--folder={tmp_path}", "--seeds=100", "--tasks=12"])
    benchmark = runpy.run_path(ROOT / "benchmarks" / "proposer.py", run_name="__main__")
    printed = capsys.readouterr().out
    assert printed.count("train, round: 8 tasks") == 3 and printed.count("paired on 12 cases") == 4
    unseen = benchmark["unseen_tasks"]
    first = unseen((), 12, [100])
    assert len({*first, *unseen(first, 12, [100])}) == 24
