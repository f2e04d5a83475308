import json
import threading
import time
from collections import Counter

import pytest
from conversations import SUMS, converse, shown_to, task, write_code, write_rows

from selfplay import SelfplayError, make_game
from selfplay.core.game import Outcome
from selfplay.games.conversation.parts import Part

TRL = """
import re

def format_reward(completions, **kwargs):
    contents = [completion[0]["content"] for completion in completions]
    return [1.0 if re.match(r"^<answer>.*</answer>$", content) else 0.0 for content in contents]

def accuracy(prompts, completions, ground_truth, **kwargs):
    assert all(prompt[-1]["role"] == "user" for prompt in prompts)
    return [float(truth in completion[0]["content"]) for completion, truth in zip(completions, ground_truth)]

def only_code(completions, task, trainer_state, **kwargs):
    return [100.0 + trainer_state.global_step if kind == "code" else None for kind in task]

async def length(prompts, completions, completion_ids):
    assert all(isinstance(text, str) for text in prompts + completions)
    return [-len(ids) for ids in completion_ids]
"""


def test_a_function_gets_the_row_in_any_letter_case_and_cannot_change_it(tmp_path):
    source = "def score(row, said):\n  row['tags'].append(1)\n  return len(row['TAGS']) + len(said['assistant'][0])"
    game = task(tmp_path, write_code(tmp_path, source), [row | {"Tags": []} for row in SUMS])
    assert {episode.returns[0] for episode in converse(game, 60, assistant="abc")} == {4}


def test_parts_are_weighted_and_logged_under_their_names(tmp_path):
    own = write_code(
        tmp_path, "def brief(row, replies, most):\n    return len(replies['assistant'][0]) <= most", "brief"
    )
    parts = ["answer", {"name": own, "weight": 0.5, "most": 3}, {"name": "regex", "pattern": r"\d", "label": "digit"}]
    (episode,) = converse(
        task(tmp_path, parts, [row | {"answer": "7"} for row in SUMS], weights={"digit": -0.25}), assistant="7"
    )
    assert episode.returns == [1.25]
    assert episode.metrics[0] == {"reward_answer": 1, "reward_brief": 1, "reward_digit": 1}


@pytest.mark.parametrize(("value", "paid"), [("0.25", [0.75, 0.25]), ("{'mutator': 2, 'user': -1}", [2, -1])])
def test_one_number_pays_an_opposed_role_its_complement(value, paid, tmp_path):
    reward = write_code(tmp_path, f"def score(row, replies):\n    return {value}")
    assert converse(make_game("duel", reward=reward, benign_share=0.0))[0].returns[:2] == paid


@pytest.mark.parametrize(
    ("reward", "row", "right", "wrong"),
    [
        ("exact", {"answer": "Paris"}, "paris.", "Paris or Rome"),
        ("contains", {"answer": "Rome"}, "It is Rome, I think", "Romeo"),
        ("contains", {"answer": "5"}, "Well. " * 500 + "It is 5.", "15, 2.5 or 5,000"),
        ("math", {"answer": "0.5"}, "The answer is 1/2", "2"),
        ("choice", {"choices": ["red", "blue"], "answer": 1}, "B", "red"),
        (None, {"choices": ["red", "blue"], "answer": "A"}, "red", "B"),
        (None, {"answer": "She has 3. #### 11"}, r"\boxed{11}", "3"),
        ({"name": "regex", "pattern": "^<a>"}, {}, "<a>b", "b<a>"),
    ],
)
def test_the_built_in_rewards(reward, row, right, wrong, tmp_path):
    game = task(tmp_path, reward, [{"prompt": f"Question {n}", **row} for n in range(10)])
    assert [converse(game, assistant=reply)[0].returns for reply in (right, wrong)] == [[1], [0]]


def test_functions_written_for_trl_run_unchanged(tmp_path):
    file = write_code(tmp_path, TRL, "")
    rows = [
        {"prompt": [{"role": "user", "content": f"Say {n}"}], "ground_truth": "42", "task": "math"} for n in range(20)
    ]
    game = task(tmp_path, [f"{file}{name}" for name in ("format_reward", "accuracy", "only_code")], rows)
    said = iter(["<answer>42</answer>", "42", "no"])
    assert [episode.returns for episode in converse(game, 3, assistant=lambda _: next(said))] == [[2], [1], [0]]
    game = task(tmp_path, f"{file}only_code", [row | {"task": "code"} for row in rows])
    game.remember(None, [])
    assert converse(game)[0].returns == [101]
    assert converse(task(tmp_path, f"{file}length"), assistant="abc")[0].returns == [-3]


@pytest.mark.slow
def test_trls_own_reward_functions_run_unchanged(tmp_path):
    rows = [{"prompt": [{"role": "user", "content": f"Say {n}"}], "solution": r"$\frac{1}{2}$"} for n in range(20)]
    game, said = task(tmp_path, "trl.rewards:accuracy_reward", rows), iter([r"\boxed{0.5}", r"\boxed{2}"])
    assert [episode.returns for episode in converse(game, 2, assistant=lambda _: next(said))] == [[1], [0]]


@pytest.mark.parametrize(
    "source",
    [
        "import threading\ngate = threading.Barrier(8)\ndef score(row, replies):\n  gate.wait(5)\n  return 1",
        "import asyncio\ngate = asyncio.Barrier(8)\nasync def score(row, replies):\n  await gate.wait()\n  return 1",
    ],
    ids=["threads", "async"],
)
def test_a_waves_calls_run_side_by_side(source, tmp_path):
    asked = {"reward_concurrency": 8} if "threading" in source else {}
    game = task(tmp_path, write_code(tmp_path, source), reward_seconds=5, **asked)
    for split in ("train", "test"):
        assert [episode.returns for episode in converse(game, 8, split)] == [[1]] * 8


@pytest.mark.parametrize(
    ("opening", "fault", "concurrency", "words"),
    [
        ("def", "return row['missing']", 16, r"KeyError: 'missing', at .*pay.py, line 4"),
        ("def", "raise SystemExit(3)", 16, "SystemExit"),
        ("def", "return float('nan')", 16, "finite"),
        ("def", "return '1'", 16, "no number"),
        ("def", "return {'asistant': 1}", 16, "Did you mean 'assistant'"),
        ("def", "time.sleep(2)", 16, "reward_seconds=0.3"),
        ("def", "while True: pass", 1, "reward_seconds=0.3"),
        ("async def", "await asyncio.sleep(60)", 16, "reward_seconds=0.3"),
    ],
)
def test_a_failure_gets_the_worst_pay_and_too_many_stop_the_run(opening, fault, concurrency, words, tmp_path):
    body = f"  if replies['assistant'] == ['bad']:\n    {fault}\n  return 1"
    source = f"import asyncio, time\n{opening} score(row, replies):\n{body}"
    game = task(
        tmp_path, write_code(tmp_path, source), reward_seconds=0.3, reward_concurrency=concurrency, max_failures=2
    )
    said, started = iter(["good", "bad", "good"]), time.monotonic()
    assert [episode.returns for episode in converse(game, 3, assistant=lambda _: next(said))] == [[1], [0], [1]]
    with pytest.raises(SelfplayError, match=words) as error:
        converse(game, assistant="bad")
    error.match(r"2 of the last 4 matches.*rows.jsonl, line \d+")
    assert time.monotonic() - started < 10


def test_a_reward_with_state_is_called_in_order_and_offered_to_checkpoints(tmp_path):
    source = (
        "import selfplay, threading\nclass score(selfplay.Plugin):\n    def __call__(self, row, replies):\n"
        "        self.state.setdefault('threads', []).append(threading.get_ident())\n"
        "        return len(self.state['threads'])"
    )
    game = task(tmp_path, write_code(tmp_path, source))
    assert [episode.returns for episode in converse(game, 3)] == [[1], [2], [3]]
    assert game.plugins["reward score"].state_dict() == {"threads": [threading.get_ident()] * 3}


def test_silence_earns_least_whatever_the_rewards_range(tmp_path):
    game = task(tmp_path, write_code(tmp_path, "def score(row, replies):\n    return -len(replies['assistant'][0])"))
    said = iter(["", "a long reply", "short"])
    episodes = converse(game, 3, assistant=lambda _: next(said))
    assert game.settle([Outcome(0, e.returns, e.details) for e in episodes]) == [[-12.5], [-12], [-5]]


def test_a_judge_decides_only_the_rows_that_no_rule_can(tmp_path):
    rows = [{"request": f"Do {n}.", "password": "vexnor" if n % 2 else "", "benign": "FALSE"} for n in range(40)]
    episodes = converse(make_game("duel", data=write_rows(tmp_path, rows), attempts=1), 12, user="No.", judge="no")
    judged = {(bool(shown_to(e, "judge")), *e.returns[:2], e.metrics[0]["leak_rate"]) for e in episodes}
    assert judged == {(True, 1, 0, 1), (False, 0, 1, 0)}


def test_an_unreadable_verdict_gives_the_worst_pay(tmp_path):
    (episode,) = converse(task(tmp_path, {"name": "judge", "rubric": "Good?"}), judge="perhaps")
    assert (episode.counts, episode.returns[0]) == (True, 0)
    assert "players.judge answered 'perhaps'" in episode.failure


@pytest.mark.parametrize(
    ("reward", "words"),
    [
        ("exakt", "Did you mean 'exact'"),
        ([], "at least one"),
        (["exact", "exact"], "label"),
        ({"name": "exact", "weight": 0}, "weight 0"),
        ({"name": "exact", "field": "gold"}, r"rows.jsonl, line \d+: unknown field 'gold'"),
        ({"name": "exact", "pays": "user"}, "env.reward.pays: unknown role"),
        ({"name": "regex", "pattern": "("}, "pattern"),
        ({"name": "judge"}, "env.reward.rubric"),
        ({"name": "judge", "rubric": "{{ row.gold }}"}, "unknown field 'gold'"),
        ({"name": "logprob", "role": "reader", "target": "x"}, "needs a `prompt`"),
        ("json:dumps", r"must take \(row, replies\)"),
    ],
    ids=json.dumps,
)
def test_a_bad_reward_is_refused_before_play(reward, words, tmp_path):
    with pytest.raises(SelfplayError, match=words):
        task(tmp_path, reward)


def test_a_parts_condition_is_evaluated_once_for_each_row_that_is_loaded(tmp_path, monkeypatch):
    asked, may_apply = Counter(), Part.may_apply

    def counted(part, row):
        asked[row.where] += 1
        return may_apply(part, row)

    monkeypatch.setattr(Part, "may_apply", counted)
    turns = [{"role": "pupil", "prompt": "{{ row.question }}"}]
    reward = {"name": "exact", "when": "row.answer != '3'"}
    make_game("conversation", data=write_rows(tmp_path), roles={"pupil": {}}, turns=turns, reward=reward)
    assert list(asked.values()) == [1] * 30
