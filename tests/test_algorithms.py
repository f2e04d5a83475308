import json
import math
import pkgutil

import pytest
import torch
from datasets import Dataset
from helpers import load, random_adapter, relative_error, sampler_for, smoke, trainer_for
from made_up_games import Errand, install
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from selfplay import SelfplayError
from selfplay.arena.arena import play
from selfplay.arena.seating import deal_matches
from selfplay.cluster.ranks import ALONE
from selfplay.core.decision import Decision
from selfplay.core.episode import Episode, Reply, SampledToken, TokenSet, Trace, Turn
from selfplay.core.plugins import states_of
from selfplay.core.state import Ending
from selfplay.league.schedule import Phase
from selfplay.learn import algorithms
from selfplay.learn.algorithm import make_algorithm
from selfplay.learn.credit import Context, Play, generalised_advantages, plays_of
from selfplay.learn.engine import Engine, Trainable
from selfplay.learn.health import diagnose
from selfplay.learn.learner import Learner
from selfplay.learn.objective import PolicyLoss
from selfplay.learn.policies.adapter import AdapterWeights
from selfplay.lm.lora.adapters import Adapter
from selfplay.runs.folder import RunFolder
from selfplay.training.rollouts import settled

ALGORITHMS = ["grpo", "rloo", "reinforce", "ppo"]
LOSSES = {
    **{name: ({"name": "grpo", "normalisation": name}, {"loss_type": name}) for name in ("grpo", "dr_grpo", "dapo")},
    "gspo": (
        {"name": "gspo", "clip": 0.01, "clip_high": 0.02},
        {"loss_type": "grpo", "importance_sampling_level": "sequence", "epsilon": 0.01, "epsilon_high": 0.02},
    ),
    "cispo": ({"name": "cispo", "max_ratio": 1.28}, {"loss_type": "cispo", "epsilon_high": 1.28}),
    "sapo": ({"name": "sapo"}, {"loss_type": "sapo"}),
}
"""Each loss has our settings and TRL's."""


def one_play(to_go, role="role", match=0, per_turn=False, seat=0):
    return Play(0, match, seat, role, [None] * len(to_go), [*to_go, to_go[-1]], per_turn)


def advantages(name, plays, baselines=None):
    context = Context(ALONE, {} if baselines is None else baselines, lambda traces: [0.0] * len(traces))
    return make_algorithm({"name": name}).credit(plays, context).advantages


def test_rloo_subtracts_the_mean_of_the_others():
    assert advantages("rloo", [one_play([value]) for value in (0, 3, 9)]) == [[-6], [-1.5], [7.5]]


def test_reinforce_reads_a_roles_mean_before_its_match_updates_it():
    baselines, plays = {}, [one_play([1], seat=0), one_play([1], seat=1), one_play([1], match=1)]
    assert advantages("reinforce", plays, baselines) == [[1], [1], [pytest.approx(0.95)]]
    assert baselines == {"role": pytest.approx(1 - 0.95**2)}


def test_once_baselines_settle_a_role_that_always_wins_has_no_advantage():
    roles = [("good", -1), ("evil", 1)]
    plays = [
        one_play([pay], role, match, seat=(match + i) % 2)
        for match in range(200)
        for i, (role, pay) in enumerate(roles)
    ]
    assert max(abs(own) for (own,) in advantages("reinforce", plays)[-20:]) < 1e-3


def test_one_bad_reward_does_not_spoil_the_running_mean():
    baselines = {}
    assert advantages("reinforce", [one_play([math.nan]), one_play([1], match=1)], baselines)[1] == [1]
    assert baselines == {"role": pytest.approx(0.05)}


def test_equal_rewards_are_no_signal_whatever_the_baseline():
    trainer = trainer_for("env=kuhn", "algo=reinforce", "sampling.constrained=false", "sampling.max_tokens=2")
    assert trainer.step(Phase(("player",), 1), 0)[1]["player"]["no_signal_share"] == 1


def checkpointed(trainer, folder):
    """Return all that a checkpoint would keep of the policies, the plug-ins and the league."""
    for name, policy in trainer.policies.items():
        policy.checkpoint()(folder / name)
    files = {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    return files, json.dumps([states_of(trainer.experiment.plugins), trainer.matchmaker.to_json()])


@pytest.mark.parametrize(
    "overrides",
    [
        *(f"env=kuhn algo={module.name}" for module in pkgutil.iter_modules(algorithms.__path__)),
        "env=recalltrace model=tabular algo=reinforce",
    ],
)
def test_drawing_playing_and_credit_change_nothing(tmp_path, overrides):
    teacher = ["algorithm.teacher=base"] if "distill" in overrides else []
    trainer = trainer_for(*overrides.split(), *teacher)
    name = next(iter(trainer.policies))
    learner, phase = trainer.policies[name].learner, Phase((name,), 1)
    for seed in range(2):  # without any state, and with that of one update
        before = checkpointed(trainer, tmp_path)
        matches = trainer.matchmaker.draw(phase, seed).matches
        episodes = settled(trainer.experiment.game, play(matches, 8), trainer.ranks).episodes
        samples = learner.credit(episodes, seed)
        assert learner.credit(episodes, seed) == samples
        assert checkpointed(trainer, tmp_path) == before
        assert samples.advantages and not any(episode.advantages for episode in episodes)
        learner.update(samples, seed, measure_kl=False)
        assert checkpointed(trainer, tmp_path) != before


def test_gae_runs_from_one_step_errors_to_whole_returns():
    rewards, values = one_play([3, 2, 2]), [0.5, 1.0, 4.0]  # paid 1, 0 and 2
    assert generalised_advantages(rewards, values, 1, 1) == [2.5, 1, -2]
    assert generalised_advantages(rewards, values, 1, 0) == [1.5, 3, -2]
    assert generalised_advantages(rewards, values, 0.5, 0.5) == [1.125, 0.5, -2]


@pytest.mark.parametrize("name", ["grpo", "rloo", "reinforce"])
def test_a_decision_is_not_credited_with_what_was_paid_before_it(name):
    first, second = advantages(name, [one_play([5, 0], per_turn=True), one_play([0, 0], match=1, per_turn=True)])
    assert first[0] > 0 > second[0]
    assert first[1] == second[1] == 0


def test_the_arena_records_what_each_turn_paid(monkeypatch):
    install(monkeypatch, Errand)
    player = trainer_for("env=kuhn").policies["player"].player()
    episodes = play(deal_matches(Errand(), {"player": player}, "train", 0, 20))
    for episode, own in zip(episodes, plays_of(episodes, "player"), strict=True):
        paid = [reply.text != decision.knowledge for decision, reply in episode.turns]
        assert own.to_go[:-1] == [sum(paid[step:]) for step in range(3)]
    assert len({episode.returns[0] for episode in episodes}) > 1


@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.slow
def test_every_algorithm_learns_from_rewards_by_turn(monkeypatch, name):
    install(monkeypatch, Errand)
    trainer = trainer_for(
        "env=kuhn",
        f"algo={name}",
        "algorithm.learning_rate=3e-3",
        "algorithm.entropy=0",
        "algorithm.anneal.steps=60",
        "algorithm.anneal.learning_rate=0.2",
        "schedule.groups=16",
    )
    steps = [trainer.step(Phase(("player",), 1), seed)[1]["player"] for seed in range(80 if name == "ppo" else 40)]
    assert steps[0]["reward"] < 2 < 2.7 < steps[-1]["reward"]
    assert name != "ppo" or steps[-1]["value_error"] < steps[0]["value_error"] / 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_lowers_kuhns_exploitability(tmp_path, name):
    sizes = ["schedule.steps=120", "schedule.groups=24", "schedule.group_size=8", "algorithm.entropy=0.5"]
    rate = ["algorithm.learning_rate=1e-3", "algorithm.anneal.steps=120", "algorithm.anneal.learning_rate=0.2"]
    run = smoke(tmp_path, "env=kuhn", f"algo={name}", "league.bots=0", "warm_start.max_steps=0", *sizes, *rate)
    before, after = (row["mean"] for row in run.metrics if row.get("metric") == "exploitability")
    assert after < 0.3 < 0.5 < before


def test_values_are_the_same_on_the_plain_path():
    traces = [Trace((1, 2, last), (4, 5), (SampledToken(1, (5, 6), 0.0),), 1.0) for last in (3, 7, 3)]
    tree, plain = (
        Engine(model).values(Trainable(random_adapter(model), value_head=torch.linspace(-1, 1, 65)), traces)
        for model in (load(), load(attention="plain"))
    )
    assert tree == pytest.approx(plain, abs=1e-4)
    assert tree[0] == tree[2] != tree[1]


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("kl", [0.0, 0.3])
def test_loss_and_gradient_equal_trls(model_folder, tmp_path, monkeypatch, name, kl):
    """Off-policy, so that both clips act, and with replies of different lengths, so that the normalisations differ."""
    base, generator = model_folder(), torch.Generator().manual_seed(0)
    model = load(base)
    sampler, adapter, reference = sampler_for(model), random_adapter(model), random_adapter(model, seed=1)
    lengths, rewards = torch.tensor([1, 6, 3, 4, 5, 2, 6, 3]), torch.tensor([[1.0, 0, 0.5, 3], [2, 2, 2, 2]])
    ids = torch.randint(256, (8, 11), generator=generator)
    traces = [
        Trace(
            tuple(row[:5]),
            tuple(row[5 : 5 + length]),
            tuple(SampledToken(i, TokenSet.ANY, 0.0) for i in range(length)),
            1.0,
        )
        for row, length in zip(ids.tolist(), lengths.tolist(), strict=True)
    ]

    def padded(rows):
        return torch.tensor([row + [0.0] * (6 - len(row)) for row in rows])

    old = padded(sampler.score(adapter, traces)) + 0.3 * torch.randn(8, 6, generator=generator)
    traces = [
        t._replace(sampled=tuple(d._replace(logprob=float(old[i, d.offset])) for d in t.sampled))
        for i, t in enumerate(traces)
    ]
    turns = [[Turn(Decision(0, "role", None, None, list), Reply("", trace))] for trace in traces]
    episodes = [
        Episode(0, index // 4, ("role",), ("p",), turns[index], [reward], [{}], [0], Ending("end"))
        for index, reward in enumerate(rewards.flatten().tolist())
    ]
    settings = {"clip": 0.2, "clip_high": 0.28, "kl": kl, "betas": (0, 0.9), "max_grad_norm": 1e9}
    learner = Learner(
        "p",
        make_algorithm(settings | LOSSES[name][0]),
        AdapterWeights(Engine(model), sampler, Trainable(adapter), reference),
        6,
    )
    losses, compute = [], PolicyLoss.__call__
    monkeypatch.setattr(PolicyLoss, "__call__", lambda *arguments: losses.append(compute(*arguments)) or losses[-1])
    metrics = learner.update(learner.credit(episodes, seed=0), seed=0)
    assert metrics["clip_share"] > 0.05 or name == "sapo"  # which never clips

    adapter.save(tmp_path / "adapter", base)
    peft = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(base), tmp_path / "adapter", is_trainable=True
    )
    same = {"beta": kl, "epsilon": 0.2, "epsilon_high": 0.28, "max_completion_length": 6} | LOSSES[name][1]
    plain = {"use_cpu": True, "bf16": False, "report_to": "none", "activation_checkpointing": False}
    trl = GRPOTrainer(
        peft,
        reward_funcs=lambda **_: None,
        args=GRPOConfig(str(tmp_path), num_generations=4, use_bias_correction_kl=True, **same, **plain),
        train_dataset=Dataset.from_dict({"prompt": ["a", "b"]}),
        processing_class=AutoTokenizer.from_pretrained(base),
    )
    batch = {
        "prompt_ids": ids[:, :5],
        "prompt_mask": torch.ones(8, 5, dtype=torch.long),
        "completion_ids": ids[:, 5:],
        "completion_mask": (torch.arange(6) < lengths[:, None]).long(),
        "advantages": (rewards - rewards.mean(1, keepdim=True)).flatten(),
        "old_per_token_logps": old,
        "ref_per_token_logps": padded(sampler.score(reference, traces)),
        "num_items_in_batch": lengths.sum(),
    }
    loss = trl.compute_loss(trl.model.eval(), batch)
    loss.backward()
    grads = {name: weight.grad for name, weight in peft.named_parameters()}
    expected = Adapter(
        {n: tuple(grads[f"base_model.model.{n}.lora_{x}.default.weight"] for x in "AB") for n in adapter.factors}, 1
    ).flat()
    assert float(sum(losses).detach()) == pytest.approx(float(loss.detach()), rel=1e-4)
    assert relative_error(learner.model.trainable.moments["exp_avg"][: len(expected)], expected) < 1e-4


@pytest.mark.slow
def test_annealing_follows_each_policys_own_steps(tmp_path):
    anneal = ["algorithm.anneal.steps=2", "algorithm.anneal.learning_rate=0.25", "algorithm.learning_rate=1e-4"]
    run = smoke(tmp_path, "rounds=2", *anneal, "+policies.evil.algorithm.anneal.steps=1")
    rates = {
        p: [r["learning_rate"] * 1e4 for r in run.metrics if "phase" in r and r["policy"] == p]
        for p in ("good", "evil")
    }
    assert rates == {"good": pytest.approx([1, 0.5, 0.25, 0.25]), "evil": pytest.approx([1, 0.25, 0.25, 0.25])}
    settings = make_algorithm(
        {"name": "grpo", "kl": 1, "entropy": 2, "anneal": {"steps": 4, "kl": 0.01, "entropy": 0.25}}
    )
    assert (settings.after(2).kl, settings.after(2).entropy) == pytest.approx((0.1, 1))


def test_each_policy_can_have_its_own_algorithm():
    policies = trainer_for("+policies.good.algorithm={name:ppo,gae_lambda:0.5}", "algorithm.kl=0.7").policies
    good, evil = (policy.learner.algorithm for policy in policies.values())
    assert (good.name, good.gae_lambda, good.kl, evil.name) == ("ppo", 0.5, 0.7, "grpo")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"no_signal_share": 1.0, "entropy": 0.01}, []),  # one step is too little to judge these by
        ({"unreadable_share": 0.8, "logprob_gap": 0.5}, ["unreadable", "gap"]),
    ],
)
def test_troubles_are_named(change, expected):
    healthy = {
        "no_signal_share": 0.5,
        "entropy": 0.3,
        "unreadable_share": 0.1,
        "logprob_gap": 0.01,
        "skipped_updates": 0,
    }
    assert [name for name, _ in diagnose(healthy | change)] == expected


def test_a_run_warns_once_a_round(tmp_path, caplog):
    smoke(tmp_path, "env=kuhn", "rounds=2", "sampling.constrained=false", "sampling.max_tokens=3")
    assert caplog.text.count("of its replies were unreadable") == 2


def test_gradients_that_stay_not_finite_stop_the_run_with_its_checkpoint_good(tmp_path, monkeypatch, caplog):
    run = smoke(tmp_path, "env=kuhn")
    good = Adapter.load(run.adapter_folder("player")).version
    compute = PolicyLoss.__call__
    monkeypatch.setattr(PolicyLoss, "__call__", lambda *arguments: compute(*arguments) * math.nan)
    with pytest.raises(SelfplayError, match="not finite in 5 updates in a row"):
        smoke(tmp_path, "env=kuhn", "rounds=9")
    assert "1 updates were skipped" in caplog.text
    assert sum(row.get("skipped_updates", 0) for row in RunFolder(tmp_path).metrics) == 4
    assert Adapter.load(run.adapter_folder("player")).version == good
    monkeypatch.undo()
    assert Adapter.load(smoke(tmp_path, "env=kuhn", "rounds=4").adapter_folder("player")).version != good
