"""A warm start that reviews a share of its prompts, and ends near its teacher."""

import math
from collections import Counter
from random import Random
from statistics import fmean

import pytest
from helpers import assert_same_run, smoke
from hypothesis import given
from hypothesis import strategies as st

from selfplay.core.episode import Trace
from selfplay.core.forms import Text
from selfplay.learn import review
from selfplay.learn.review import key_of, merge_probabilities, sample_for_review
from selfplay.learn.warm_start import Example, teacher_entropy
from selfplay.support.errors import Interrupted
from selfplay.training.progress import Progress

KUHN = ("env=kuhn", "rounds=0", "warm_start.bot=equilibrium", "warm_start.matches=64", "warm_start.check_matches=64")


def reply(prompt, token=0):
    return Trace((prompt,), (token,), (), 1.0)


@given(st.integers(0, 10**6), st.integers(1, 12), st.floats(0.1, 0.9))
def test_each_reply_keeps_its_weight_on_average_and_a_prompts_replies_stay_together(seed, prompts, share):
    rng = Random(seed)
    weights = {reply(prompt, token): rng.uniform(0.1, 1) for prompt in range(prompts) for token in range(2)}
    known = {key_of(trace): rng.random() / 2 for trace in weights}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(review, "uniform", lambda seed: (seed + 0.5) / 50)  # the whole range, evenly
        draws = [sample_for_review(weights, known, share, seed) for seed in range(50)]
    for drawn in draws:
        assert set(Counter(trace.prompt for trace in drawn).values()) <= {2}
        assert abs(len(drawn) / 2 - share * prompts) <= 1
    for trace, weight in weights.items():
        if given_weights := [drawn[trace] for drawn in draws if trace in drawn]:
            assert fmean(drawn.get(trace, 0) for drawn in draws) == pytest.approx(weight, abs=given_weights[0] / 49)


def test_new_and_unlearnt_prompts_are_always_computed():
    weights = {reply(prompt): 1.0 for prompt in range(12)}
    known = {key_of(reply(prompt)): 0.1 if prompt == 1 else 0.999 for prompt in range(1, 12)}
    for seed in range(20):
        drawn = sample_for_review(weights, known, 0.25, seed)
        assert (drawn[reply(0)], drawn[reply(1)]) == (1, 1) and len(drawn) <= 4


def test_only_the_latest_replies_are_remembered(monkeypatch):
    monkeypatch.setattr(review, "REMEMBERED", 3)
    assert merge_probabilities({"a": 0.1, "b": 0.2, "c": 0.3}, {"d": 0.4, "a": 0.5}) == {"c": 0.3, "a": 0.5, "d": 0.4}


def test_the_least_loss_is_the_teachers_entropy():
    counts = {reply(0, 1): 2, reply(0, 2): 2, reply(1): 36}
    examples = Counter({Example(Text(), trace): count for trace, count in counts.items()})
    assert teacher_entropy(examples) == pytest.approx(math.log(2) * 2 / (2 + 6))


def test_a_reviewing_warm_start_computes_less_and_resumes_bit_for_bit(tmp_path, monkeypatch):
    words = (*KUHN, "warm_start.max_steps=5", "warm_start.review=0.3", "checkpoint_seconds=0")
    unbroken, imitated = smoke(tmp_path / "unbroken", *words), Progress.on_warm_start_step
    first, second = [row["tokens_computed"] for row in unbroken.metrics if "loss" in row][:2]
    assert second < first

    def stop_at_the_third(progress, name, step, metrics):
        if step == 3:
            raise Interrupted(tmp_path)
        imitated(progress, name, step, metrics)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Progress, "on_warm_start_step", stop_at_the_third)
        smoke(tmp_path / "broken", *words)
    assert_same_run(unbroken, smoke(tmp_path / "broken", *words))


@pytest.mark.parametrize(("target", "steps"), [(1000, 2), (0.001, 4)])
def test_the_warm_start_ends_at_the_first_check_within_its_target(tmp_path, target, steps):
    run = smoke(tmp_path, *KUHN, "warm_start.max_steps=4", "warm_start.check_every=2", f"warm_start.target_kl={target}")
    rows = [row for row in run.metrics if "loss" in row]
    assert len(rows) == steps and 0 < rows[-1]["teacher_kl"] < rows[-1]["validation_loss"]
