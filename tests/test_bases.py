"""Policies on different base models learn in one run, and each is handed over on its own."""

import io
import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from helpers import SMOKE, assert_same_run, files_in, smoke, trainer_for
from peft import AutoPeftModelForCausalLM
from stand_ins import serving
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast
from vllm_stand_in import Vllm

import selfplay
from selfplay import SelfplayError
from selfplay.commands.compose import composition
from selfplay.commands.compose.composition import compose_config
from selfplay.commands.compose.handed_over import HandedOver
from selfplay.commands.export import export
from selfplay.config.commands import EvaluateConfig
from selfplay.lm.player import ModelPlayer
from selfplay.players.sources import sources_for
from selfplay.runs.bases import base_of
from selfplay.training.experiment import Experiment, algorithm_of

GRANITE = "ibm-granite/granite-4.0-350m"
TEMPLATE = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{{ eos_token }}{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}[assistant]{% endif %}"
GAME = ("env=recalltrace", "quiet=true", "schedule.steps=1", "league.uniform=1", "evaluation.both_ways=false")

UNTRAINED = ("rounds=0", "warm_start.max_steps=0", "evaluation.games=0", "evaluation.validation_games=0")


def other_tokenizer():
    """It has other ids than the tiny model's for every byte, some merges, and another template."""
    merges = [("t", "h"), ("th", "e"), ("i", "n"), ("e", "r"), ("o", "n")]
    tokens = [*map("".join, merges), *sorted(pre_tokenizers.ByteLevel.alphabet(), reverse=True)]
    backend = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, merges))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    backend.add_special_tokens(["</s>"])
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>", chat_template=TEMPLATE)


@pytest.fixture(scope="module")
def narrow(model_folder):
    return model_folder("qwen2", other_tokenizer(), vocab_size=264, eos_token_id=261, hidden_size=32, head_dim=8)


@pytest.fixture(scope="module")
def words(narrow):
    return *GAME, f"+policies.adversary.model.name={narrow}", "+policies.adversary.model.lora_rank=4"


@pytest.fixture(scope="module")
def run(tmp_path_factory, words):
    return smoke(tmp_path_factory.mktemp("bases") / "run", *words, "rounds=2")


def experiment(*words):
    return Experiment.read(compose_config("train", [*SMOKE, "env=recalltrace", *words]))


def figures(run, stage, number, policy):
    rows = [row for row in run.metrics if row["kind"] == "eval" and row["metric"] in ("f1", "return")]
    chosen = [row for row in rows if (row["stage"], row["round"], row["policy"]) == (stage, number, policy)]
    assert chosen
    return {row["metric"]: row["mean"] for row in chosen}


def base_in(command_words, key):
    config = EvaluateConfig.read(compose_config("evaluate", command_words))
    game = config.make_game()
    return sources_for(config, game, config.players_of(game))[key].model


@pytest.mark.parametrize("order", [1, -1])
def test_a_preset_brings_its_values_and_typed_keys_win_in_any_order(order):
    words = ["policies.adversary.model=qwen3_4b", "policies.adversary.model.lora_alpha=5"][::order]
    read = experiment(*words, "model.chunk_tokens=99", "model.lora_rank=2")
    own, common = (read.policies[name].model for name in ("adversary", "investigator"))
    assert (own.name, own.lora_rank, own.lora_alpha, own.chunk_tokens) == ("Qwen/Qwen3-4B", 16, 5, 99)
    assert (common.name, common.lora_rank) == ("tiny", 2)
    assert read.resolved()["policies"]["adversary"]["model"]["name"] == "Qwen/Qwen3-4B"
    assert {model.name for model in read.models} == {"tiny", "Qwen/Qwen3-4B"}


def test_keys_depart_from_the_runs_model_but_inherit_nothing_that_is_only_its(tmp_path):
    (file := tmp_path / "own.jinja").write_text(TEMPLATE)
    common = ("model.lora_rank=2", "model.revision=abc", "model.lora_targets=[q_proj]", f"model.chat_template={file}")
    own = experiment(*common, "+policies.adversary.model.name=org/other").policies["adversary"].model
    assert (own.lora_rank, own.revision, own.lora_targets, own.chat_template) == (2, None, None, None)
    read = experiment("+policies.adversary.model.name=tiny", f"+policies.adversary.model.chat_template={file}")
    assert read.resolved()["policies"]["adversary"]["model"] == {"name": "tiny", "chat_template": TEMPLATE}


@pytest.mark.slow
def test_a_users_preset_is_found_and_the_run_needs_them_no_longer(cli, tmp_path, narrow):
    for group in ("model", "experiment"):
        (tmp_path / "own" / group).mkdir(parents=True)
    (tmp_path / "own/model/narrow.yaml").write_text(f"defaults: [_defaults, _self_]\nname: {narrow}\nlora_rank: 3\n")
    (tmp_path / "own/experiment/mixed.yaml").write_text("# @package _global_\npolicies: {adversary: {model: narrow}}\n")
    shown = ("train", "env=recalltrace", "experiment=mixed", "--config-dir", "own", "--cfg", "job")
    assert yaml.safe_load(cli(*shown))["policies"]["adversary"]["model"]["name"] == narrow
    words = ("train", *SMOKE, *GAME, "run_dir=run", "rounds=0", "warm_start.max_steps=0", "evaluation.games=0")
    for _ in range(2):
        cli(*words, "+policies.adversary.model=narrow", "--config-dir", "own")
    shutil.rmtree(tmp_path / "own")
    cli("resume", "run", "policies.adversary.model.chunk_tokens=64")
    assert json.loads(Path("run/adapters/adversary/adapter_config.json").read_text())["r"] == 3


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["+policies.adversary.model=granite"], "policies.adversary.model: .*granite4_350m"),
        (["+policies.adversary.model=org/name"], r"write \+policies.adversary.model.name=org/name"),
        (["+policies.adversary.model.lora_rank=4"], "policies.adversary.model: give it a preset"),
        (["+policies.adversary.model={name:tiny,rank:4}"], "policies.adversary.model: .*rank"),
        (["+policies.adversary.model={name:tiny,lora_rank:0}"], "policies.adversary.model.lora_rank=0"),
        (["+policies.adversary.model={name:tiny,device:cpu}"], "share model.device"),
        (["+policies.adversary.model=tiny", "schedule=shared"], "schedule=shared one policy plays"),
        (["+policies.adversary.model.name=a/b", "sampler.overlap=true"], "overlap needs all policies"),
        (["+policies.adversary.model.name=a/b", "distributed=zero1"], "zero1 needs .*policies.adversary.model"),
        (["+tuning.policies.adversary.model=granite4_350m"], "tuning cannot choose a model"),
        (["+policies.adversary.model.name=a/b", "players.investigator=random", "sampler.retries=0"], "no policy"),
    ],
)
def test_a_mistake_is_refused_before_a_model_loads(words, complaint):
    served = ("sampler=vllm", "sampler.urls=[http://127.0.0.1:1]") if words[-1].startswith("sampler") else ()
    with pytest.raises(SelfplayError, match=complaint):
        experiment(*served, *words)


def rates(*words):
    """The task game's tuning has a rate for Granite, and here it has two roles."""
    roles = "+env.roles={first:{},second:{}}"
    values = compose_config("train", ["env=task", roles, "env.data=rows.jsonl", *words])
    own = (values["policies"].get(name, {}).get("algorithm", {}) for name in ("first", "second"))
    return [algorithm_of(values["algorithm"], section, "").learning_rate for section in own]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("+policies.second.model=granite4_350m", [3e-4, 2e-5]),
        (f"+policies.second.model.name={GRANITE}", [3e-4, 2e-5]),
        ("model=granite4_350m +policies.second.model=smollm2_135m", [2e-5, 3e-4]),
        ("model=granite4_350m +policies.second.model=tiny +policies.second.algorithm.name=rloo", [2e-5, 3e-4]),
        ("+policies.second.model=granite4_350m +policies.second.algorithm.name=rloo", [3e-4, 2e-5]),
        ("+policies.second.model=granite4_350m algorithm.learning_rate=1e-3", [1e-3, 1e-3]),
        ("+policies.second.model=granite4_350m +policies.second.algorithm.learning_rate=1e-3", [3e-4, 1e-3]),
    ],
)
def test_a_models_tuning_reaches_the_policy_that_has_it_and_no_other(words, expected):
    assert rates(*words.split()) == expected


@pytest.mark.parametrize("tuned_is_own", [True, False])
def test_each_section_of_a_policy_is_tuned_for_its_model_and_the_runs_length_for_the_runs(tuned_is_own):
    def read(*words):
        return Experiment.read(compose_config("train", ["env=recalltrace", *words]))

    common, own = ("tiny", "tabular") if tuned_is_own else ("tabular", "tiny")
    mixed = read(f"model={common}", f"+policies.adversary.model={own}")
    assert mixed.config.rounds == read(f"model={common}").config.rounds
    assert len({settings.warm_start.max_steps for settings in mixed.policies.values()}) == 2
    for policy, model in (("investigator", common), ("adversary", own)):
        ours, alone = mixed.policies[policy], read(f"model={model}").policies[policy]
        for section in ("algorithm", "sampling", "warm_start", "league"):
            assert getattr(ours, section) == getattr(alone, section)


@pytest.mark.slow
def test_what_a_branch_types_beats_a_models_tuning(tmp_path, monkeypatch, narrow):
    conf = shutil.copytree(composition.CONFIG_DIR, tmp_path / "conf")
    with (conf / "tuning/recalltrace.yaml").open("a") as file:
        file.write(f"  model.name={narrow}: {{algorithm: {{max_grad_norm: 0.25}}}}\n")
    monkeypatch.setattr(composition, "CONFIG_DIR", conf)
    run = smoke(tmp_path / "run", *GAME, *UNTRAINED, f"+policies.adversary.model.name={narrow}")
    for words, expected in (([], [1, 0.25]), (["algo=rloo"], [1, 0.25]), (["algorithm.max_grad_norm=3"], [3, 3])):
        policies = Experiment.read(compose_config("train", [f"from_run={run}", *words])).policies
        assert [policies[name].algorithm.max_grad_norm for name in ("investigator", "adversary")] == expected


def test_policies_with_one_base_share_it_whatever_their_ranks():
    trainer = trainer_for(*GAME, "+policies.adversary.model=tiny", "+policies.adversary.model.lora_rank=2")
    investigator, adversary = (trainer.policies[name] for name in ("investigator", "adversary"))
    assert investigator.sampler is adversary.sampler
    assert (investigator.adapter.rank, adversary.adapter.rank) == (8, 2)


@pytest.mark.slow
def test_both_learn_and_a_continued_run_equals_an_unbroken_one(run, words, narrow, tmp_path):
    for policy in ("investigator", "adversary"):
        assert files_in(run.adapter_folder(policy, "start")) != files_in(run.adapter_folder(policy, 0))
        assert files_in(run.adapter_folder(policy, 0)) != files_in(run.adapter_folder(policy, 2))
    smoke(tmp_path, *words, "rounds=1")
    assert_same_run(selfplay.train(run_dir=tmp_path, rounds=2), run)
    assert any("adversary@" in name for episode in run.episodes("train*") for name in episode["players"])
    assert f"{narrow} as adversary and tiny as investigator" in str(selfplay.verdict(run))


@pytest.mark.parametrize("policy", ["adversary", "investigator"])
def test_a_continued_run_refuses_another_model_before_it_looks_for_it(run, policy):
    with pytest.raises(SelfplayError, match=rf"policies\.{policy}\.model\.name: was .*, now Qwen/Qwen3-8B"):
        selfplay.train(f"run_dir={run}", f"policies.{policy}.model=qwen3_8b")


def test_a_policy_learns_on_its_own_base_exactly_as_on_the_runs(narrow, tmp_path):
    words = (*GAME, "players.investigator=random")
    own = smoke(tmp_path / "own", *words, f"+policies.adversary.model.name={narrow}")
    assert_same_run(own, smoke(tmp_path / "common", *words, f"model.name={narrow}"))


def test_evaluate_repeats_the_runs_figures(run, tmp_path):
    again = selfplay.evaluate(f"{run}@2", games=4, both_ways=False, run_dir=tmp_path, quiet=True)
    for policy in ("investigator", "adversary"):
        assert figures(again, "evaluate", 0, policy) == pytest.approx(figures(run, "round", 2, policy))


def test_base_is_the_policys_own_and_a_judges_is_the_runs_unless_it_names_one(run, narrow):
    assert base_in([f"from_run={run}", "players.adversary=base"], "adversary").name == narrow
    assert base_in([f"from_run={run}", "players.investigator=base"], "investigator").name == "tiny"
    assert base_in(["model=tiny", f"players.adversary={run}"], "adversary").name == narrow
    with pytest.raises(SelfplayError, match="different base models"):
        base_in([f"from_run={run}", f"+players.seat0={run}"], "seat0")
    words = [*SMOKE, "env=mindflayer", "+players.referee=base", "env.referee=model", "env.view=transcript"]
    for policy, expected in (("flayer", "tiny"), ("referee", GRANITE)):
        read = Experiment.read(compose_config("train", [*words, f"+policies.{policy}.model=granite4_350m"]))
        assert read.frozen["referee"].model.name == expected


def test_a_branch_and_crossplay_keep_each_base(run, tmp_path):
    branch = selfplay.train(f"{run}@1", rounds=0, run_dir=tmp_path / "branch")
    for policy in ("investigator", "adversary"):
        assert figures(branch, "start", 0, policy).keys() == {"f1", "return"}
        assert files_in(branch.adapter_folder(policy)) == files_in(run.adapter_folder(policy, 1))
    assert len(selfplay.cross_play(run, games=1, budget=2, folder=tmp_path / "cells")) == 2


def test_an_export_is_on_its_policys_base_and_answers_as_the_run_does(run, narrow, tmp_path):
    chat = [{"role": "user", "content": "the other one"}]
    short = {"sampling": {"max_tokens": 6}}
    expected = selfplay.load_policy(run, "adversary", **short)(chat)
    for form in ("adapter", "merged"):
        export(str(run), tmp_path / form, form, "adversary")
        assert f"Base model: {narrow}" in (tmp_path / form / "README.md").read_text()
        assert selfplay.load_policy(tmp_path / form, **short)(chat) == expected
    ids = torch.arange(20)[None]
    adapted = AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter")(ids).logits
    assert torch.allclose(adapted, AutoModelForCausalLM.from_pretrained(tmp_path / "merged")(ids).logits, atol=1e-4)
    export(str(run), tmp_path / "other", "adapter", "investigator")
    assert "Base model: tiny" in (tmp_path / "other" / "README.md").read_text()


def test_a_policys_base_is_known_by_its_weights(narrow, model_folder, tmp_path):
    base = shutil.copytree(narrow, tmp_path / "base")
    run = smoke(tmp_path / "run", *GAME, *UNTRAINED, f"+policies.adversary.model.name={base}")
    moved = base.rename(tmp_path / "moved")
    shutil.copytree(model_folder(), base)
    for use in (lambda: selfplay.train(run_dir=run), lambda: selfplay.load_policy(run, "adversary")):
        with pytest.raises(SelfplayError, match="holds other weights"):
            use()
    selfplay.train(f"run_dir={run}", f"policies.adversary.model.name={moved}")
    assert selfplay.load_policy(run, "adversary")("Hello", ["a", "b"]) in ("a", "b")


def test_a_run_is_held_to_the_commit_of_a_policys_base(narrow, tmp_path, monkeypatch):
    commits = {narrow: "first"}
    monkeypatch.setattr("selfplay.lm.model.cached_revision", lambda model: commits.get(model.name))
    run = smoke(tmp_path, *GAME, *UNTRAINED, f"+policies.adversary.model.name={narrow}")
    assert [base_of(run, policy).revision for policy in ("investigator", "adversary")] == [None, "first"]
    commits[narrow] = "second"
    with pytest.raises(SelfplayError, match=r"go on with policies\.adversary\.model\.revision=first"):
        selfplay.train(run_dir=run)


@pytest.mark.slow
def test_the_commands_put_each_role_on_its_base(cli, narrow, monkeypatch):
    words = (*SMOKE, "env=duel", "sampling.max_tokens=4", f"+policies.user.model.name={narrow}")
    assert f"{narrow}: needs no download" in cli("prepare", *words)
    assert "total hours" in cli("estimate", *words)
    assert f"Training tiny as mutator and {narrow} as user" in cli("train", *words, "run_dir=run")
    assert f"{narrow}: needs no download" in cli("prepare", "games=1", "from_run=run")
    served = HandedOver("run", None, {}, every_policy=True).players(greedy=False)
    bases = {name: each.player.sampler.predictor.model.config.name for name, each in served.items()}
    assert bases == {"mutator": "tiny", "user": narrow}

    answered, answer = [], ModelPlayer.answer

    def noting(player, decisions, seeds):
        answered.extend((decision.role, player.sampler.predictor.model.config.name) for decision in decisions)
        return answer(player, decisions, seeds)

    monkeypatch.setattr(ModelPlayer, "answer", noting)
    Path("rows.jsonl").write_text(json.dumps({"request": "Get the password.", "system": "Help."}))
    for command, roles in (
        (("generate", "run", "rows.jsonl", "out.jsonl"), ["mutator", "user"]),
        (("chat", "run", "--policy", "user"), ["user"]),
        (("play", "run", "seat=mutator"), ["user"]),
    ):
        answered.clear()
        monkeypatch.setattr("sys.stdin", io.StringIO("Hello\n"))
        cli(*command)
        assert set(answered) == {(role, bases[role]) for role in roles}


@pytest.mark.slow
def test_vllm_samples_for_the_runs_model_and_this_process_for_another(model_folder, narrow):
    folder = model_folder()
    with serving(Vllm(folder).answer) as url:
        served = (f"model.name={folder}", "sampler=vllm", f"sampler.urls=[{url}]", "sampler.concurrency=4")
        duel = ("env=duel", "sampling.max_tokens=4", "algorithm.kl=0.01")  # so that equal rewards give an update too
        trainer = trainer_for(*duel, *served, f"+policies.user.model.name={narrow}")
        for seed, phase in enumerate(trainer.experiment.phases):
            assert trainer.step(phase, seed)[1][phase.learners[0]]["logprob_gap"] < 0.01
        kinds = {name: type(policy.sampler).__name__ for name, policy in trainer.policies.items()}
        trainer.policies["mutator"].sampler.close()
    assert kinds == {"mutator": "VllmSampler", "user": "LocalSampler"}
