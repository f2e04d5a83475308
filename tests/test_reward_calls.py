"""What a user's reward function is given, and how it is run."""

import asyncio
import threading
import time

import pytest
from conversations import SUMS, converse, task, write_code

from selfplay import SelfplayError
from selfplay.support.errors import Outage

VERL_ROWS = [
    {
        "data_source": "sums",
        "prompt": [{"role": "user", "content": f"What is {n} + 1?"}],
        "reward_model": {"style": "rule", "ground_truth": "7"},
        "extra_info": {"index": n, "split": "train"},
    }
    for n in range(30)
]
VERL = """
def naive(data_source, solution_str, ground_truth, extra_info=None, bonus=0):
    assert data_source == "sums" and extra_info["index"] >= 0 and extra_info["num_turns"] is None
    return {"score": float(solution_str.endswith("#### " + ground_truth)) + bonus, "pred": "x"}

def short(solution_str, ground_truth, method="strict"):
    return float(solution_str.endswith("#### " + ground_truth))

def renamed(predict_str, ground_truth):
    return short(predict_str, ground_truth)

def batch(data_sources, solution_strs, ground_truths, extra_infos, **kwargs):
    return list(map(naive, data_sources, solution_strs, ground_truths, extra_infos))
"""


def paid(game, *replies):
    said = iter(replies)
    return [episode.returns[0] for episode in converse(game, len(replies), assistant=lambda _: next(said))]


def globals_of(game):
    return game.parts[0].function.__globals__


@pytest.mark.parametrize(
    ("reply", "visible", "reasoning"),
    [
        ("```python\n  x = 1\n```\n", "```python\n  x = 1\n```\n", ""),
        ("    indented ", "    indented ", ""),
        ("<think>\nHm.\n</think>\n\n  4", "  4", "Hm."),
        ("Hm.</think>4", "4", "Hm."),
        ("Write <think>so</think>.", "Write <think>so</think>.", ""),
    ],
)
def test_a_function_gets_the_visible_reply_unedited(reply, visible, reasoning, tmp_path):
    game = task(
        tmp_path, write_code(tmp_path, "seen = []\ndef score(row, replies):\n  seen.append(replies)\n  return 1")
    )
    paid(game, reply)
    (given,) = globals_of(game)["seen"][-1]["assistant"]
    assert (given, given.reasoning, given.cut) == (visible, reasoning, False)


@pytest.mark.parametrize("name", ["naive", "short", "renamed", "batch"])
def test_verls_functions_and_parquet_layout_work_unchanged(name, tmp_path):
    import pandas

    from selfplay import make_game

    pandas.DataFrame(VERL_ROWS).to_parquet(file := tmp_path / "train.parquet")
    game = make_game("task", data=str(file), reward=write_code(tmp_path, VERL, name))
    assert paid(game, "<think>So</think> #### 7", "#### 8") == [1, 0]


def test_a_verl_function_takes_options_and_the_gold_of_other_layouts_as_text(tmp_path):
    assert paid(task(tmp_path, {"name": write_code(tmp_path, VERL, "naive"), "bonus": 2}, VERL_ROWS), "x") == [2]
    for gold in (7, "3 + 4 = 7\n#### 7"):
        game = task(tmp_path, write_code(tmp_path, VERL, "short"), [row | {"answer": gold} for row in SUMS])
        assert paid(game, "#### 7") == [1]


@pytest.mark.parametrize(("options", "expected"), [({}, 2), ({"rate": -1}, -2)])
@pytest.mark.parametrize(
    "made", ["lambda completions, **_: [rate * len(c) for c in completions]", "lambda row, replies: rate * 2"]
)
def test_a_factory_is_called_with_its_options(made, options, expected, tmp_path):
    name = write_code(tmp_path, f"def score(rate=1):\n    return {made}")
    assert paid(task(tmp_path, {"name": name, **options}), "ab") == [expected]


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ("completion, answer, **kwargs", r"takes \(completion, answer, kwargs\)"),
        ("row, reply", r"must take \(row, replies\)"),
        ("replies, row", r"must take \(row, replies\)"),
        ("*args, **kwargs", r"must take \(row, replies\)"),
        ("text='', gold=''", r"must take \(row, replies\)"),
        ("row, replies, most", r"must take \(row, replies\)"),
        ("limit", "If it is a factory"),
        ("completions, solution, **kwargs", "unknown column 'solution'"),
        ("solution_str, ground_truth, judge_url", "needs `judge_url`"),
    ],
)
def test_a_function_that_is_not_understood_is_refused(parameters, words, tmp_path):
    with pytest.raises(SelfplayError, match=words):
        task(tmp_path, write_code(tmp_path, f"def score({parameters}):\n    return 0.0"))


@pytest.mark.parametrize("opening", ["def", "async def"])
def test_a_function_runs_on_the_main_thread_and_may_use_alarms(opening, tmp_path):
    body = (
        "signal.signal(signal.SIGALRM, print); signal.alarm(9); signal.alarm(0)\n  while 'x' in replies['assistant']: 0"
    )
    game = task(
        tmp_path,
        write_code(tmp_path, f"import signal\n{opening} score(row, replies):\n  {body}\n  return 1"),
        reward_seconds=0.2,
    )
    assert paid(game, "a", "x", "b") == [1, 0, 1]


@pytest.mark.parametrize(
    "stuck",
    [
        "re.match('(a*)*b', 'a' * 60)",
        "threading.Event().wait()",
        "exec('try: time.sleep(99)\\nexcept: time.sleep(99)')",
    ],
)
def test_any_stuck_call_is_interrupted(stuck, tmp_path):
    source = f"import re, threading, time\ndef score(row, replies):\n  {stuck}\n  return 1"
    (episode,) = converse(task(tmp_path, write_code(tmp_path, source), reward_seconds=0.1))
    assert "reward_seconds=0.1" in episode.failure


@pytest.mark.parametrize(
    ("source", "concurrency"),
    [
        ("async def score(row, replies):\n  async with gate:\n    await asyncio.sleep(0.1)\n  return 1", None),
        ("def score(row, replies):\n  with lock:\n    time.sleep(0.1)\n  return 1", 16),
    ],
    ids=["async", "threads"],
)
def test_waiting_for_other_calls_does_not_count_against_the_limit(source, concurrency, tmp_path):
    start = "import asyncio, threading, time\ngate, lock = asyncio.Lock(), threading.Lock()\n"
    game = task(tmp_path, write_code(tmp_path, start + source), reward_seconds=0.8, reward_concurrency=concurrency)
    assert paid(game, *"abcdefghijkl") == [1] * 12


def test_an_async_function_works_inside_a_running_loop_and_off_the_main_thread(tmp_path):
    game, results = task(tmp_path, write_code(tmp_path, "async def score(row, replies):\n  return 3")), []

    async def in_a_notebook():
        results.extend(paid(game, "a", "b"))

    asyncio.run(in_a_notebook())
    (thread := threading.Thread(target=lambda: results.extend(paid(game, "c")))).start()
    thread.join()
    assert results == [3, 3, 3]


def test_a_function_that_always_hangs_stops_the_run_soon(tmp_path):
    source = "import time\ncalls = []\ndef score(row, replies):\n  calls.append(1)\n  time.sleep(99)"
    game = task(tmp_path, write_code(tmp_path, source), reward_seconds=0.05, max_failures=2)
    with pytest.raises(SelfplayError, match="in a row gave no result"):
        converse(game, 200)
    assert len(globals_of(game)["calls"]) == 3


def test_an_outage_of_the_rewards_service_is_retried_and_never_paid(tmp_path):
    source = (
        "import time\nback = [0]\ndef score(row, replies):\n  try:\n"
        "    if time.monotonic() < back[0]: raise ConnectionRefusedError('down')\n"
        "  except OSError as error:\n    raise RuntimeError('the client failed') from error\n  return 1"
    )
    game = task(tmp_path, write_code(tmp_path, source), outage_seconds=1)
    globals_of(game)["back"][0] = time.monotonic() + 0.2
    assert paid(game, "a", "b") == [1, 1]
    globals_of(game)["back"][0] = float("inf")
    with pytest.raises(Outage, match=r"the client failed.*env.outage_seconds=1"):
        paid(game, "a")


def test_an_async_function_under_a_plain_decorator_is_awaited(tmp_path):
    source = (
        "import functools\ndef logged(f):\n  return functools.wraps(f)(lambda *a, **k: f(*a, **k))\n"
        "@logged\nasync def score(row, replies):\n  return len(replies['assistant'][0])"
    )
    assert paid(task(tmp_path, write_code(tmp_path, source)), "a", "bb", "ccc") == [1, 2, 3]
