"""Replies that run into the token limit are penalised and masked as in TRL."""

from dataclasses import replace

import pytest
import torch
from conversations import task, write_code, write_rows
from datasets import Dataset
from helpers import load, random_adapter, relative_error, sampler_for, smoke
from peft import PeftModel
from test_trl_parity import LIMIT, RECORDER, REPLIES, play_forced, rows_for
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer
from trl.rewards import get_soft_overlong_punishment

import selfplay
from selfplay import SelfplayError, make_game
from selfplay.cluster.ranks import ALONE
from selfplay.config.sections import SamplingConfig
from selfplay.core.episode import TokenSet, Turn
from selfplay.learn.algorithm import make_algorithm
from selfplay.learn.credit import Context, plays_of
from selfplay.learn.engine import Engine, Trainable
from selfplay.learn.learner import Learner
from selfplay.learn.overlong import PENALTY_PART, LengthPenalty
from selfplay.learn.policies.adapter import AdapterWeights
from selfplay.learn.samples import assign_credit
from selfplay.lm.lora.adapters import Adapter
from selfplay.training.rollouts import settled


def penalty(limit, **settings):
    algorithm = make_algorithm({"name": "grpo", "overlong_penalty": 1, **settings})
    return {"assistant": LengthPenalty.of(algorithm, SamplingConfig(max_tokens=limit))}


@pytest.mark.parametrize("buffer", [1, 24, LIMIT])
def test_the_penalty_is_trls_soft_overlong_punishment(tmp_path, buffer):
    game = make_game("task", data=write_rows(tmp_path, rows_for("plain") * 2), reward=write_code(tmp_path, RECORDER))
    played = play_forced(game, [*REPLIES, *("x" * (LIMIT - short) for short in (2, 1, 0))], max_tokens=LIMIT)
    (given,) = game.parts[0].function.__globals__["seen"]
    theirs = get_soft_overlong_punishment(LIMIT, buffer)(given["completion_ids"])
    episodes = settled(game, played, ALONE, penalty(LIMIT, overlong_buffer=buffer, overlong_penalty=0.5)).episodes
    assert [episode.metrics[0][PENALTY_PART] for episode in episodes] == pytest.approx(theirs)
    assert [episode.returns[0] for episode in episodes] == pytest.approx([value / 2 for value in theirs])
    assert min(theirs) == -1 < max(theirs)


def test_a_failed_or_empty_reply_does_not_beat_a_penalised_one(tmp_path):
    game = task(
        tmp_path, write_code(tmp_path, "def score(row, replies):\n    return 0 / (replies['assistant'] != ['!'])")
    )
    episodes = settled(
        game, play_forced(game, ["long enough", "!", "", "ok"], max_tokens=5), ALONE, penalty(5)
    ).episodes
    assert [episode.returns[0] for episode in episodes] == [-1, -1, -1.5, 0]


@pytest.mark.parametrize(("own_limit", "expected"), [(None, {0: {0: 0.5}}), (4, {0: {0: 0.5}, 1: {0: -0.5}})])
def test_a_masked_reply_stays_in_the_baseline_and_a_games_own_limit_is_no_fault(tmp_path, own_limit, expected):
    game = task(tmp_path, turns=[{"role": "assistant", "prompt": "{{ row.question }}", "max_tokens": own_limit}])
    played = play_forced(game, ["1", "far too long"], max_tokens=5)
    masking, context = make_algorithm({"name": "grpo", "mask_truncated": True}), Context(ALONE, {}, list)
    samples = assign_credit(masking, played, lambda episodes: plays_of(episodes, "assistant"), context, 0)
    assert {match: turns for match, turns in samples.advantages.items() if turns} == expected
    assert settled(game, played, ALONE, penalty(5)).episodes[1].metrics[0][PENALTY_PART] == (0 if own_limit else -1)


def test_a_buffer_beyond_the_limit_is_refused():
    with pytest.raises(SelfplayError, match="overlong_buffer=9 exceeds the 8 tokens"):
        penalty(8, overlong_buffer=9)


@pytest.mark.slow
def test_the_penalty_is_a_part_of_the_training_reward_alone_and_a_step_may_be_all_masked(tmp_path):
    reward = write_code(tmp_path, "def score(row, replies):\n    return 0.25")
    words = "env=task", f"env.data={write_rows(tmp_path)}", f"env.reward={reward}", "warm_start.max_steps=0"
    remedies = "algorithm.overlong_penalty=2", "algorithm.mask_truncated=true", "algorithm.normalisation=dapo"
    run = smoke(tmp_path / "run", *words, *remedies, "algo=ppo", "sampling.max_tokens=12", "algorithm.kl=0.1")
    steps = [row for row in run.metrics if row["kind"] == "train"]
    assert all(row["reward"] == 0.25 + 2 * row[f"game/{PENALTY_PART}"] < 0 for row in steps)
    assert {(row["cut_share"] == 1, row["grad_norm"] == 0) for row in steps} == {(True, True), (False, False)}
    assert {row["mean"] for row in run.metrics if row.get("metric") == "return"} == {0.25}
    table = selfplay.load_runs(run).completions
    assert set(table[table[PENALTY_PART].notna()]["split"]) == {"train"} != set(table["split"])


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["grpo", "dr_grpo", "dapo"])
def test_masking_gives_the_gradient_of_trls_mask_truncated_completions(model_folder, tmp_path, loss):
    """TRL generates, scores and masks the batch itself. The second and third replies fill the limit."""
    model, rewards, limit = load(base := model_folder()), [1.0, 0.0, 3.0, 0.5], 5
    replies, adapter, sampler = ["a", "abcde", "abcdefgh", "abcd"], random_adapter(model), sampler_for(model)
    adapter.save(tmp_path / "adapter", base)
    peft = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(base), tmp_path / "adapter", is_trainable=True
    )
    sizes = {"num_generations": 4, "per_device_train_batch_size": 4, "max_completion_length": limit}
    plain = {"use_cpu": True, "bf16": False, "report_to": "none", "activation_checkpointing": False}
    config = GRPOConfig(
        str(tmp_path), mask_truncated_completions=True, loss_type=loss, scale_rewards="none", **sizes, **plain
    )
    tokenizer, rows = AutoTokenizer.from_pretrained(base), [{"prompt": "Go"}] * 4
    trl = GRPOTrainer(peft, lambda **_: rewards, config, Dataset.from_list(rows), processing_class=tokenizer)
    ended = torch.tensor([(tokenizer.encode(text) + [tokenizer.eos_token_id] * limit)[:limit] for text in replies])
    trl.model.generate = lambda input_ids, **_: torch.cat([input_ids, ended], dim=1)
    trl.model.eval()
    batch = trl._generate_and_score_completions(rows)
    trl.compute_loss(trl.model.eval(), batch).backward()
    grads = {name: weight.grad for name, weight in peft.named_parameters()}
    factors = {n: tuple(grads[f"base_model.model.{n}.lora_{x}.default.weight"] for x in "AB") for n in adapter.factors}
    expected = Adapter(factors, 1).flat()

    episodes = []
    for episode, reward in zip(play_forced(task(tmp_path), replies, max_tokens=limit), rewards, strict=True):
        ((decision, reply),) = episode.turns
        over_all_tokens = tuple(token._replace(allowed=TokenSet.ANY) for token in reply.trace.sampled)
        trace = reply.trace._replace(prompt=tuple(batch["prompt_ids"][0].tolist()), sampled=over_all_tokens)
        (logprobs,) = sampler.score(adapter, [trace])
        sampled = tuple(token._replace(logprob=value) for token, value in zip(trace.sampled, logprobs, strict=True))
        turn = Turn(decision, reply._replace(trace=trace._replace(sampled=sampled)))
        episodes.append(replace(episode, returns=[reward], turns=[turn]))
    settings = {"name": "grpo", "normalisation": loss, "mask_truncated": True, "betas": (0, 0.9), "max_grad_norm": 1e9}
    weights = AdapterWeights(Engine(model), sampler, Trainable(adapter), adapter)
    learner = Learner("assistant", make_algorithm(settings), weights, limit)
    learner.update(learner.credit(episodes, seed=0), seed=0)
    assert batch["completion_mask"].sum(1).tolist() == [2, 0, 0, 5]
    assert relative_error(weights.trainable.moments["exp_avg"][: len(expected)], expected) < 1e-4
