"""What a run concludes from its own figures: collapse, growth, overfitting, and why nothing was learnt."""

import json
import shutil
from random import Random

import pytest
from conversations import converse, task
from helpers import smoke
from hypothesis import given
from hypothesis import strategies as st

import selfplay
from selfplay.cluster.ranks import ALONE
from selfplay.results.tables import figure
from selfplay.results.trends import History, findings
from selfplay.runs.folder import RunFolder
from selfplay.training.reply_forms import form_metrics

CITIES = ["Paris", "Rome", "Oslo", "Lima", "Bern", "Kyiv", "Riga", "Doha"]
TRIPS = [{"prompt": f"Trip {n}: we fly to {CITIES[n % 8]}. Where to?", "answer": CITIES[n % 8]} for n in range(80)]
MOSTLY_NO = [{"prompt": f"Is mail {n} spam?", "answer": "no" if n % 20 else "yes"} for n in range(80)]
BALANCED = [{"prompt": f"Is mail {n} spam?", "answer": "no" if n % 2 else "yes"} for n in range(80)]
TASK = {"policies": {"assistant": "assistant"}, "one_role": True, "return_range": None}
STEP = {"matches": 32, "reward": 0.5, "reward_min": 0, "reward_max": 1, "no_signal_share": 0.3, "entropy": 1.0}
ALL_FAIL = {"reward": 0.0, "reward_max": 0, "no_signal_share": 1.0}
ALL_SUCCEED = {"reward": 1.0, "reward_min": 1, "no_signal_share": 1.0}


def found(early, late, info=TASK, steps=6):
    rows = [STEP | change for change in (early, late) for _ in range(steps)]
    return dict(findings(History(info, rows)))


def answer(decision):
    return decision.knowledge.row["answer"]


def number(decision):
    return decision.knowledge.row["prompt"].split()[1].rstrip(":")


@pytest.mark.parametrize(
    ("rows", "says", "collapsed"),
    [
        (TRIPS, "What a great question!", True),
        (TRIPS, " ".join(CITIES), True),
        (TRIPS, lambda d: "great " * (1 + int(number(d)) % 5), True),
        (TRIPS, lambda d: "!" * (3 + int(number(d))), True),
        (TRIPS, lambda d: f"Thank you for asking about trip {number(d)}, my friend.", True),
        (TRIPS, lambda d: f"这是一个关于{number(d)}的好问题", True),
        (TRIPS, lambda d: d.messages[-1]["content"], True),
        (BALANCED, "yes", True),
        (TRIPS, answer, False),
        (TRIPS, lambda d: f"Answer: {answer(d)}", False),
        (TRIPS, lambda d: f"The destination of this trip is {answer(d)}.", False),
        (TRIPS, lambda d: f"I have worked it out with care, and the result is {1000 + int(number(d))}", False),
        (BALANCED, answer, False),
        (MOSTLY_NO, answer, False),
    ],
)
def test_one_form_is_a_collapse_unless_it_is_the_right_answer(tmp_path, rows, says, collapsed):
    game = task(tmp_path, rows=rows)
    shares = form_metrics(game, converse(game, 16, assistant=says), "assistant", ALONE)
    assert ("collapse" in found({"same_form_share": 0.0}, ALL_SUCCEED | shares)) == collapsed


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ({}, {}, {}),
        (ALL_FAIL, ALL_FAIL, {"signal": "nearly all fail"}),
        (ALL_SUCCEED, ALL_SUCCEED, {"signal": "nearly all succeed"}),
        ({}, {"no_signal_share": 1.0}, {"signal": "always goes the same way"}),
        ({}, ALL_SUCCEED | {"entropy": 0.001}, {}),
        ({}, {"entropy": 0.001}, {"entropy": "from 1.000 to 0.001"}),
        ({"cut_share": 0.1, "reply_tokens": 20}, {"cut_share": 0.6, "reply_tokens": 60}, {"growth": "20 to 60"}),
        (ALL_FAIL | {"cut_share": 1}, ALL_FAIL | {"cut_share": 1}, {"signal": "more room for its cut replies"}),
        ({}, {"cut_share": 0.6, "cut_reward": 0.9, "finished_reward": 0.1}, {"growth": "earn more than finished"}),
        ({"cut_share": 0.7}, {"cut_share": 0.85}, {}),
        ({"same_form_share": 1.0}, {"same_form_share": 1.0}, {}),
    ],
)
def test_a_trend_is_named_with_its_cause(early, late, expected):
    said = found(early, late)
    assert said.keys() == expected.keys()
    assert all(words in said[name] and "opponent" not in said[name] for name, words in expected.items())


def test_a_game_of_two_sides_is_advised_about_its_opponents():
    game = {"policies": {"a": "a", "b": "b"}, "return_range": [0, 1]}
    assert "weaker opponents" in found(ALL_FAIL, ALL_FAIL, game)["signal"]


@given(st.integers(0, 1000))
def test_single_steps_without_signal_raise_no_alarm(seed):
    rng, history = Random(seed), History(TASK)
    for step in range(40):
        history.add(STEP | {"matches": 18, "no_signal_share": 1.0 if step % 3 else rng.uniform(0.1, 0.5)})
        assert not list(findings(history))


@pytest.fixture(scope="module")
def task_run(tmp_path_factory):
    return smoke(tmp_path_factory.mktemp("task") / "run", "env=task", "warm_start.max_steps=0", "sampling.max_tokens=2")


def verdict_after(task_run, folder, early, late, solved=(100, 100), cases=200):
    """Give the run twelve steps, and so many solved held-out cases before and after them."""
    run = RunFolder(shutil.copytree(task_run.path, folder / "run"))
    place = {"kind": "train", "stage": "round", "round": 1, "phase": "assistant", "policy": "assistant"}
    rows = [place | STEP | {"step": n, "kl": 0.1} | (early if n <= 6 else late) for n in range(1, 13)]
    measured = [row for row in run.metrics if row.get("metric") == "return"]
    for row, name, count in zip(measured, ("start", "round-0001"), solved, strict=True):
        rows.append(row | {"mean": count / cases, "games": cases, "cases": cases})
        records = [row | {"case": case, "metrics": {"return": float(case < count)}} for case in range(cases)]
        (run.path / f"held_out/{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    (run.path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(selfplay.verdict(run))


@pytest.mark.parametrize(
    ("figures", "words"),
    [
        (ALL_FAIL, "nearly all fail"),
        (ALL_SUCCEED, "nearly all succeed"),
        (ALL_FAIL | {"cut_share": 0.9}, "90% of its replies were cut"),
        (ALL_FAIL | {"cut_share": 0.9}, "Also, in its last 5 steps, 100% of groups paid every match the same"),
        ({"cut_share": 1, "masked_share": 1, "no_signal_share": 1}, "no update is made"),
        ({"cut_share": 0.9, "cut_reward": 0.55, "finished_reward": 0.1}, "more than finished ones (0.55 against 0.1)"),
        ({"cut_share": 1, "cut_reward": 0.7}, "paid well"),
        ({"cut_share": 1, "cut_reward": 0.05}, "raise sampling.max_tokens"),
        (ALL_FAIL | {"failed": 16}, "the reward failed on 50%"),
        ({"unreadable_share": 0.8}, "80% of its replies were empty"),
        ({"kl": 1e-5, "learning_rate": 1e-7}, "hardly moved (KL 1e-05"),
        ({"kl": 5.0}, "Lower algorithm.learning_rate"),
        ({"reward": 0.97}, "highest reward (0.97) from the start. Its held-out reward was 0.5."),
        ({}, "no fault shows"),
    ],
)
def test_the_verdict_names_the_likely_cause_of_no_gain(task_run, tmp_path, figures, words):
    assert words in verdict_after(task_run, tmp_path, figures, figures).partition("Why assistant may show no gain")[2]


def test_masking_every_reply_and_a_warmup_beyond_the_run_are_named(tmp_path, caplog):
    faults = "algorithm.mask_truncated=true", "algorithm.anneal.warmup_steps=100", "sampling.max_tokens=1"
    run = smoke(tmp_path / "masked", "env=task", "warm_start.max_steps=0", *faults)
    assert "no update is made" in caplog.text and caplog.text.count("warmup_steps=100, but it takes 2") == 1
    step = next(row for row in run.metrics if row.get("masked_share") == 1)
    assert step["grad_norm"] == 0 and "cut_reward" in step
    assert "12 steps lay within the learning rate's warm-up" in verdict_after(run, tmp_path, {}, {})


def test_few_held_out_rows_are_a_cause_and_no_sign_of_overfitting(task_run, tmp_path):
    said = verdict_after(task_run, tmp_path, {}, {"reward": 0.8}, solved=(4, 6), cases=10)
    assert "only 10 held-out cases" in said and "parted" not in said


@pytest.mark.parametrize(("solved", "parted"), [((100, 102), True), ((100, 170), False)])
def test_training_reward_may_part_ways_with_held_out_reward(task_run, tmp_path, solved, parted):
    said = verdict_after(task_run, tmp_path, {}, {"reward": 0.9}, solved)
    assert ("rose from 0.5 to 0.9, while the second went from 0.5 to 0.51" in said) == parted
    assert "Why" not in said and ("Warning" in said) == parted


def test_a_suites_rate_is_a_percentage_too():
    assert figure({"metric": "leak_rate_fixed", "mean": 0.4, "low": 0.3, "high": 0.5, "games": 9}).startswith("40.0%")
