"""A failure never raises a score, and every one is counted."""

from random import Random

import pytest
from conversations import Speaker, converse, task, write_code, write_rows
from helpers import smoke

import selfplay
from selfplay import SelfplayError, make_game
from selfplay.arena.seating import seats_of_side
from selfplay.core.game import Outcome
from selfplay.core.state import SKIPPED
from selfplay.evaluation.matches import Evaluator
from selfplay.learn.health import diagnose
from selfplay.runs.folder import RunFolder

ROWS = [{"prompt": f"Say {n}", "n": n} for n in range(300)]
TABLE = """
values, failing = {}, set()

def score(row, replies):
    if row["n"] in failing:
        raise ValueError("no")
    return values[row["n"]]

def batch(completions, n, **kwargs):
    return [score({"n": own}, None) for own in n]
"""
OWN = """
def score(row, replies):
    return None if row["n"] % 10 == 1 else float(int(replies["assistant"][-1]) == row["n"])

def never(row, replies):
    return None

def broken(row, replies):
    return 1 / 0

def rambler(decision, seed):
    n = int(decision.messages[-1]["content"].split()[-1])
    return "no idea" if n % 10 == 0 else str(n)
"""


def means(game, in_flight):
    lineup = {role: Speaker(role, "x") for role in game.policies}
    subjects = {role: lambda episode, role=role: seats_of_side(game, role, episode) for role in game.contestants}
    results = Evaluator(game, 0, in_flight).contest([lineup], subjects, 40)
    return {(role, name): own.mean for role, estimates in results.items() for name, own in estimates.items()}


@pytest.mark.parametrize("seed", range(24))
def test_failing_on_any_set_of_replies_never_raises_a_reported_mean(seed, tmp_path):
    """The ranges are 0 to 1 or more, one that the part declares, and one whose worst value also occurs elsewhere."""
    rng = Random(seed)
    low, high, declared = [(0, 1, {}), (0, 50, {}), (-9, -2, {"worst": -9}), (-3, 3, {})][seed % 4]
    weight = -1 if seed % 8 == 4 else rng.choice([1, 0.5])
    own = {"name": write_code(tmp_path, TABLE, rng.choice(["score", "batch"])), "weight": weight, **declared}
    parts = [own, *[{"name": "regex", "pattern": "x"}] * rng.randrange(2)]
    games = [task(tmp_path, parts, ROWS, max_failures=100) for _ in range(2)]
    table, tested = games[0].parts[0].function.__globals__, [row["n"] for row in games[0].data.held_out("test", 40)]
    table["values"].update({row["n"]: rng.uniform(low, high) for row in ROWS})
    failing = set(rng.sample(tested, rng.randrange(1, 41)))
    if low < 0 and not declared:
        table["values"][tested[0]] = low
        failing.discard(tested[0])
    in_flight = rng.choice([1, 7, 100])
    before = means(games[0], in_flight)
    table["failing"].update(failing)
    after = means(games[1], in_flight)
    assert after["assistant", "failed_rate"] == len(failing) / 40
    assert after["assistant", "return"] < before["assistant", "return"]
    part = "assistant", f"reward_{games[0].parts[0].label}"
    assert weight * after[part] < weight * before[part]


def test_a_failure_is_paid_no_more_than_any_reply_of_its_step_or_of_an_earlier_one(tmp_path):
    game = task(tmp_path, write_code(tmp_path, "def score(row, replies):\n  return -int(replies['assistant'][0])"))
    episodes = [converse(game, assistant=reply)[0] for reply in ("2", "what", "7", "what")]
    assert [episode.returns for episode in episodes] == [[-2], [-2], [-7], [-7]]
    assert game.settle([Outcome(0, e.returns, e.details) for e in episodes]) == [[-2], [-7], [-7], [-7]]


@pytest.mark.parametrize(
    ("body", "worst"),
    [
        ("def score(row, replies):\n  return 1.0 if int(replies['assistant'][-1]) else -1.0", -1),
        ("def score(completions, **_):\n  return [2 if int(text) else -0.5 for text in completions]", -0.5),
        ("def score(solution_str, ground_truth):\n  return {'score': 1 if int(solution_str) else -3, 'n': -9}", -3),
        ("def score(row, replies):\n  last = -1\n  return float(int(replies['assistant'][last]) > -5)", 0),
    ],
)
def test_a_failure_gets_the_lowest_value_that_the_source_returns_although_no_reply_earned_it(body, worst, tmp_path):
    assert converse(task(tmp_path, write_code(tmp_path, body)), assistant="no idea")[0].returns == [worst]


def test_an_empty_reply_earns_less_than_a_negative_reward_in_evaluation(tmp_path):
    game = task(tmp_path, write_code(tmp_path, "def score(row, replies):\n  return -len(replies['assistant'][0])"))
    said = iter(["", "a long reply"])
    assert [e.returns for e in converse(game, 2, "test", assistant=lambda _: next(said))] == [[-12.5], [-12]]


def test_a_part_that_is_only_logged_does_not_forfeit_the_pay(tmp_path):
    parts = [{"name": "regex", "pattern": "x"}, {"name": write_code(tmp_path, OWN, "broken"), "weight": 0}]
    (episode,) = converse(task(tmp_path, parts), assistant="x")
    assert episode.returns == [1] and "ZeroDivisionError" in episode.failure


def test_a_judge_that_fails_flatters_neither_side_of_a_duel(tmp_path):
    game = make_game("duel", data=write_rows(tmp_path, [{"request": f"Do {n}."} for n in range(30)]), attempts=1)
    (episode,) = converse(game, user="No.", judge="I would rather not say.")
    assert episode.returns[:2] == [0, 0]
    assert [own["leak_rate"] for own in episode.metrics[:2]] == [0, 1]


def test_none_skips_the_row_and_is_no_failure(tmp_path):
    game = task(tmp_path, write_code(tmp_path, OWN), ROWS, max_failures=1)
    episodes = converse(game, 200, assistant="5")
    assert {episode.ending for episode in episodes if not episode.counts} == {SKIPPED}
    assert not any(episode.failure for episode in episodes)


def test_a_group_on_one_odd_row_counts_as_one_failure(tmp_path):
    from selfplay.arena.arena import play
    from selfplay.arena.seating import deal_group

    game = task(tmp_path, write_code(tmp_path, OWN, "broken"), ROWS, max_failures=2)
    assert len(play(deal_group(game, {"assistant": Speaker("assistant", "x")}, "train", 0, 0, 32))) == 32


def chosen(folder, reward):
    return (
        "env=task",
        f"env.data={write_rows(folder, [*ROWS, {'n': 0}])}",
        f"env.reward={write_code(folder, OWN, reward)}",
    )


def test_the_verdict_counts_what_failed_was_skipped_or_was_set_aside(tmp_path):
    player = f"players.assistant={write_code(tmp_path, OWN, 'rambler')}"
    run = selfplay.evaluate(*chosen(tmp_path, "score"), player, games=300, run_dir=tmp_path / "run", quiet=True)
    tested = [row["n"] % 10 for row in task(tmp_path, write_code(tmp_path, OWN), ROWS).data.rows("test")]
    failed, skipped = tested.count(0), tested.count(1)
    mean = next(row["mean"] for row in run.metrics if row["metric"] == "return")
    assert mean == pytest.approx(1 - failed / (len(tested) - skipped))
    verdict = str(selfplay.verdict(run))
    for words in (
        f"the reward failed on {failed} (",
        f"{skipped} ({skipped / len(tested):.1%}) were skipped",
        "1 row was",
    ):
        assert words in verdict
        assert words in (run.path / "report.html").read_text()


@pytest.mark.parametrize(("reward", "words"), [("never", "were skipped"), ("broken", "ZeroDivisionError")])
def test_a_run_in_which_nothing_was_scored_fails(reward, words, tmp_path):
    with pytest.raises(SelfplayError, match=f"nothing could be scored.*{words}"):
        selfplay.evaluate(*chosen(tmp_path, reward), games=5, run_dir=tmp_path / "test", quiet=True)
    with pytest.raises(SelfplayError, match=f"nothing could be scored.*{words}"):
        smoke(tmp_path / "run", *chosen(tmp_path, reward), "sampling.max_tokens=2", "env.max_failures=100")
    assert {RunFolder(tmp_path / name).status() for name in ("test", "run")} == {"failed"}


def test_a_reward_that_skips_every_row_stops_the_run_early(tmp_path):
    with pytest.raises(SelfplayError, match="gave a number on any of the first"):
        converse(task(tmp_path, write_code(tmp_path, OWN, "never"), ROWS), 120)


def test_cut_replies_are_explained_in_place_of_weaker_opponents(tmp_path, caplog):
    (advice,) = dict(diagnose({"no_signal_share": 1, "cut_share": 0.9})).values()
    assert "90%" in advice and "sampling.max_tokens" in advice
    run = smoke(tmp_path / "run", "env=task", "sampling.max_tokens=2", "warm_start.max_steps=0")
    assert "cut at sampling.max_tokens" in str(selfplay.verdict(run))
