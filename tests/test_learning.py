import math
from dataclasses import replace
from random import Random

import pytest
import torch
from helpers import load, random_adapter, sampler_for, smoke, trainer_for, training_logprobs
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

import selfplay
from selfplay.config.sections import SamplingConfig, WarmStartConfig
from selfplay.core.decision import Decision
from selfplay.core.episode import Episode, Reply, SampledToken, Trace, Turn
from selfplay.core.forms import Choice
from selfplay.core.state import Ending
from selfplay.league.schedule import Phase
from selfplay.learn.algorithm import make_algorithm
from selfplay.learn.credit import Play, centred, group_relative, plays_of, shuffle_rewards
from selfplay.learn.engine import Engine, Trainable
from selfplay.learn.learner import Learner
from selfplay.learn.losses import clipped_objective
from selfplay.learn.policies.adapter import AdapterWeights
from selfplay.learn.warm_start import Plateau
from selfplay.lm.sampling.sampler import Request

FORM = Choice(("a", "b"))


def episode(trace, returns, group=0, roles=("role",), kind="terminated"):
    seats = len(roles)
    turns = [Turn(Decision(seat, role, FORM, None, list), Reply("", trace)) for seat, role in enumerate(roles)]
    return Episode(0, group, roles, ("p",) * seats, turns, list(returns), [{}] * seats, [0] * seats, Ending("x", kind))


class Bandit:
    """One decision between two options, with both replies at hand."""

    def __init__(self, **algorithm):
        self.model = load()
        self.sampler, self.engine, self.start = sampler_for(self.model), Engine(self.model), random_adapter(self.model)
        traces = self.sampler.sample(
            self.start, [Request((1, 2, 3), FORM, seed) for seed in range(200)], SamplingConfig()
        )
        self.a, self.b = sorted(set(traces))
        settings = make_algorithm({"name": "grpo", "learning_rate": 1e-3, **algorithm})
        self.learner = Learner(
            "p", settings, AdapterWeights(self.engine, self.sampler, Trainable(self.start), self.start)
        )

    def learn(self, episodes):
        return self.learner.update(self.learner.credit(episodes, seed=0), seed=0)

    def prefer_a(self, groups=1):
        return self.learn([episode(t, [r], g) for g in range(groups) for t, r in ((self.a, 1), (self.b, 0))])

    def chance_of_a(self):
        return math.exp(training_logprobs(self.model, self.learner.model.trainable.adapter, [self.a]))


@pytest.mark.parametrize("rewards", [[1, 1, 1, 1], [0.1] * 8, [0.1] * 3, [5.0]])
@pytest.mark.parametrize("scale", [False, True])
def test_equal_rewards_move_nothing(rewards, scale):
    assert centred(rewards, scale) == [0.0] * len(rewards)
    bandit = Bandit(scale_advantages=scale)
    bandit.prefer_a()  # so that the optimizer has momentum
    before = bandit.learner.model.trainable.adapter.version
    metrics = bandit.learn([episode((bandit.a, bandit.b)[i % 2], [reward]) for i, reward in enumerate(rewards)])
    assert bandit.learner.model.trainable.adapter.version == before
    assert (metrics["no_signal_share"], metrics["grad_norm"]) == (1, 0)


def test_a_seat_is_compared_with_itself_in_its_own_group():
    trace = Bandit().a
    returns = {0: [(1, -1), (3, -1)], 1: [(7, 0), (7, 0)]}
    episodes = [episode(trace, r, g, ("x", "y")) for g, rs in returns.items() for r in rs]
    assert group_relative(plays_of(episodes, "p"), centred) == [[-1], [0], [1], [0], [0], [0], [0], [0]]
    assert centred([1, 5], scale=True) == [-1, 1]


def test_credit_per_turn_goes_to_the_decision_that_made_the_difference():
    def play(group, branch, pay):
        traces = [Trace(prompt, (2,), (SampledToken(0, (2, 3), 0.0),), 1.0) for prompt in ((1,), (1, branch))]
        return Play(group, 0, 0, "role", traces, [pay] * 3, False)

    # Branch 7 is lost whatever follows, and branch 8 is won by one of its two endings. Group 1 stands apart.
    plays = [play(0, 7, 0), play(0, 7, 0), play(0, 8, 0), play(0, 8, 4), play(1, 8, 9)]
    by_turn = make_algorithm({"name": "grpo", "per_turn": True}).credit(plays, None).advantages
    assert by_turn == [[-1, 0], [-1, 0], [-1, -2], [3, 2], [0, 0]]
    assert make_algorithm({"name": "grpo"}).credit(plays, None).advantages[0] == [-1, -1]


def test_a_role_that_always_wins_gets_no_advantage_wherever_it_sits():
    trace, rng, episodes = Bandit().a, Random(0), []
    for index in range(60):
        roles = tuple(rng.sample(["good"] * 3 + ["evil"] * 2, 5))
        episodes.append(episode(trace, [1 if role == "evil" else -1 for role in roles], index % 4, roles))
    assert group_relative(plays_of(episodes, "p"), centred) == [[0]] * 300


def test_shuffled_rewards_keep_their_values_and_lose_their_matches():
    episodes = [episode(None, [index], index // 8) for index in range(32)]
    shuffled = shuffle_rewards(episodes, seed=0)
    assert sorted(e.returns for e in shuffled) == [e.returns for e in episodes] != [e.returns for e in shuffled]
    assert all(e.returns[0] // 8 == e.group for e in shuffled)


def test_shuffled_rewards_say_nothing_about_attempts_within_a_match():
    trace = Trace((1,), (2,), (SampledToken(0, (2, 3), 0.0),), 1.0)
    attempts = replace(episode(trace, [1, 0], roles=("role", "role")), peers=["same", "same"])
    first = [group_relative(plays_of(shuffle_rewards([attempts], seed), "p"), centred)[0][0] for seed in range(400)]
    assert set(first) == {0.5, -0.5}
    assert abs(sum(first) / 400) < 0.08


def test_a_discarded_match_pays_nothing():
    bandit = Bandit()
    bandit.learn([episode(bandit.a, [9], kind="discarded"), episode(bandit.b, [0])])
    assert bandit.learner.model.trainable.adapter is bandit.start


def test_clipping_stops_only_gradients_that_would_go_further():
    ratios = torch.tensor([1.5, 1.5, 0.5, 0.5, 1.1], requires_grad=True)
    losses, clipped = clipped_objective(ratios, torch.tensor([1.0, -1, 1, -1, 1]), 0.2, 0.2)
    losses.sum().backward()
    assert losses.tolist() == pytest.approx([-1.2, 1.5, -0.5, 0.8, -1.1])
    assert ratios.grad.tolist() == [0, 1, -1, 0, -1]
    assert clipped.tolist() == [True, False, False, True, False]


def test_only_repeated_updates_get_clipped():
    once, often = Bandit(), Bandit(epochs=3, minibatches=2)
    before = once.chance_of_a()
    first, repeated = once.prefer_a(groups=4), often.prefer_a(groups=4)
    assert first["clip_share"] == 0 < repeated["clip_share"]
    assert first["logprob_gap"] < 1e-5
    assert before < once.chance_of_a() <= often.chance_of_a()


def test_each_minibatch_of_each_epoch_is_one_update():
    bandit = Bandit(epochs=3, minibatches=2, learning_rate=1e-6)
    bandit.prefer_a(groups=4)
    assert int(bandit.learner.model.trainable.moments["step"]) == 6


def without_signal(bandit, steps):
    for step in range(steps):
        requests = [Request((1, 2, 3), FORM, 100 * step + index) for index in range(64)]
        traces = bandit.sampler.sample(bandit.learner.model.trainable.adapter, requests, SamplingConfig())
        metrics = bandit.learn([episode(trace, [0]) for trace in traces])
    return metrics


def test_the_kl_pulls_back_to_the_reference():
    bandit = Bandit(kl=1.0, learning_rate=2e-4)
    reference = bandit.chance_of_a()
    bandit.learner.model.trainable.adapter = random_adapter(bandit.model, seed=3)
    gap = abs(bandit.chance_of_a() - reference)
    first, last = without_signal(bandit, 1), without_signal(bandit, 25)
    assert abs(bandit.chance_of_a() - reference) < gap / 2
    assert 0 <= last["kl"] < first["kl"]


def test_the_entropy_bonus_evens_out_the_options():
    bandit = Bandit(entropy=1.0, learning_rate=2e-4)
    gap = abs(bandit.chance_of_a() - 0.5)
    without_signal(bandit, 25)
    assert abs(bandit.chance_of_a() - 0.5) < gap / 2


@pytest.mark.parametrize("reward", [-1, 0, 1])
def test_an_absurd_old_logprob_leaves_the_gradient_finite(reward):
    bandit = Bandit(kl=0.1, entropy=0.1)
    absurd = bandit.a._replace(sampled=(bandit.a.sampled[0]._replace(logprob=-200.0),))
    metrics = bandit.learn([episode(absurd, [reward]), episode(bandit.b, [0])])
    assert metrics["skipped_updates"] == 0
    assert all(map(math.isfinite, metrics.values()))
    assert all(tensor.isfinite().all() for tensor in bandit.learner.model.trainable.adapter.tensors)


def test_a_batch_of_forced_tokens_alone_is_no_update():
    bandit = Bandit(kl=0.1, entropy=0.1)
    metrics = bandit.learn([episode(bandit.a._replace(sampled=()), [reward]) for reward in (0, 1)])
    assert all(map(math.isfinite, metrics.values()))
    assert bandit.learner.model.trainable.adapter is bandit.start


def test_a_gradient_that_is_not_finite_is_skipped_and_counted():
    bandit = Bandit()
    assert bandit.learn([episode(bandit.a, [1e39]), episode(bandit.b, [0])])["skipped_updates"] == 1
    assert bandit.learner.model.trainable.adapter is bandit.start


@pytest.mark.parametrize("with_frozen_opponent", [False, True])
def test_a_phase_changes_its_learner_and_nothing_else(smoke_run, with_frozen_opponent):
    frozen = [f"players.minion={smoke_run.path}"] * with_frozen_opponent
    trainer = trainer_for("algorithm.entropy=0.1", *frozen)

    def contents():
        trainables = {name: policy.learner.model.trainable for name, policy in trainer.policies.items()}
        tensors = {name: [*t.adapter.tensors, *t.moments.values()] for name, t in trainables.items()}
        tensors["base"] = list(trainer.adapters.model.network.parameters())
        return {name: [tensor.numpy().tobytes() for tensor in own] for name, own in tensors.items()}

    for seed, learner in enumerate(["good", "evil", "good"]):
        before = contents()
        version = trainer.policies[learner].adapter.version
        trainer.step(Phase((learner,), 1), seed)
        assert [name for name, after in contents().items() if after != before[name]] == [learner]
        assert trainer.policies[learner].adapter.version != version


def test_a_group_shares_its_deal_and_opponent_and_bots_get_their_share():
    trainer = trainer_for("schedule.groups=8", "league.latest=3")
    episodes, metrics = trainer.step(Phase(("evil",), 1), seed=0)
    assert len({(e.group, e.roles, e.players) for e in episodes}) == 8
    assert sum("naive" in e.players for e in episodes) == len(episodes) / 4
    assert metrics["evil"]["selfplay_share"] == 0.75


def test_settings_can_differ_by_policy():
    policies = trainer_for(
        "+policies.good.algorithm.kl=0.5",
        "+policies.good.sampling.temperature=0.7",
        "+evaluation.sampling.max_tokens=9",
    ).policies
    assert policies["good"].learner.algorithm.kl == 0.5 != policies["evil"].learner.algorithm.kl
    assert [policy.player().settings.temperature for policy in policies.values()] == [0.7, 1]
    assert policies["good"].evaluation_player(True).settings == SamplingConfig(temperature=0.7, max_tokens=9)


def kuhn_return(run_dir, *overrides):
    """The first seat learns against a random second seat, where the best it can expect is 0.5."""
    sizes = ["schedule.steps=25", "schedule.groups=32", "schedule.group_size=8", "algorithm.learning_rate=2e-3"]
    run = smoke(
        run_dir,
        "env=kuhn",
        "players.second=random",
        "warm_start.max_steps=0",
        "algorithm.entropy=0",
        *sizes,
        *overrides,
    )
    players = [f"players.first={run.path}", "players.second=random", "model=tiny", "games=3000"]
    rows = selfplay.evaluate("env=kuhn", *players, f"run_dir={run_dir}-played").metrics
    return next(row for row in rows if (row["policy"], row["metric"]) == ("first", "return"))


@pytest.mark.slow
def test_reward_really_rises(tmp_path):
    untrained, trained = kuhn_return(tmp_path / "untrained", "rounds=0"), kuhn_return(tmp_path / "trained")
    assert trained["low"] > untrained["high"]
    assert trained["mean"] > 0.4


@pytest.mark.slow
def test_a_warm_started_adapter_answers_under_plain_generate(tmp_path, model_folder):
    base = model_folder()
    warm = [
        "warm_start.max_steps=240",
        "warm_start.check_every=40",
        "warm_start.matches=256",
        "warm_start.learning_rate=3e-3",
        "warm_start.check_matches=2000",
    ]
    run = smoke(tmp_path, "env=kuhn", f"model.name={base}", "rounds=0", "warm_start.bot=equilibrium", *warm)
    agreement = [row["agreement"] for row in run.metrics if "agreement" in row]
    assert agreement[-1] > 0.75  # the bot mixes its moves, so nobody can agree with it always
    tokenizer = AutoTokenizer.from_pretrained(base)
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), run.adapter_folder("player"))
    messages = selfplay.make_game("kuhn").begin((1, 0), 0).decisions()[0].messages
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    assert tokenizer.decode(model.generate(**inputs, max_new_tokens=5)[0, inputs["input_ids"].shape[1] :]) == "p<|end|>"


def test_the_warm_start_goes_on_while_agreement_or_loss_improves():
    plateau, in_a_row = Plateau(), []
    for agreement, loss in [(0.5, 1), (0.6, 1), (0.6, 0.9), (0.6, 0.9), (0.7, 2), (0.701, 0.899), (0.5, 1)]:
        plateau = plateau.after({"agreement": agreement, "validation_loss": loss}, WarmStartConfig(tolerance=0.01))
        in_a_row.append(plateau.stalls_in_a_row)
    assert in_a_row == [0, 0, 0, 1, 0, 1, 2]
    assert plateau.stalls == 3
