"""Adapters that other tools wrote, and ours in other tools."""

import json

import pytest
import torch
from families import FAMILIES
from helpers import load, random_adapter, smoke
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from selfplay import SelfplayError
from selfplay.lm.lora.adapters import CONFIG_FILE, WEIGHTS_FILE, Adapter
from selfplay.lm.tiny import tiny_tokenizer

ROW = tuple(range(30, 50))


class Touch:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return self.file.touch, ()


def test_a_bin_file_gives_its_weights_and_runs_nothing(tmp_path):
    adapter, pickled = random_adapter(load()), tmp_path / "adapter_model.bin"
    adapter.save(tmp_path, "tiny")
    torch.save(load_file(tmp_path / WEIGHTS_FILE), pickled)
    (tmp_path / WEIGHTS_FILE).unlink()
    assert Adapter.load(tmp_path).version == adapter.version
    whole = pickled.read_bytes()
    torch.save({"weight": Touch(tmp_path / "ran")}, pickled)
    for content in (pickled.read_bytes(), whole[: len(whole) // 2], b"", b"text"):
        pickled.write_bytes(content)
        with pytest.raises(SelfplayError, match=r"adapter_model.bin is damaged, or holds more than weights"):
            Adapter.load(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.fixture(scope="module")
def base(model_folder):
    return model_folder()


@pytest.fixture(scope="module")
def model(base):
    return load(base)


def written_by_peft(base, folder, **options):
    """Returns the logits that PEFT gives under it."""
    torch.manual_seed(0)
    network = get_peft_model(
        AutoModelForCausalLM.from_pretrained(base), LoraConfig(**{"r": 4, "lora_alpha": 12} | options)
    )
    with torch.no_grad():
        for weight in (weight for weight in network.parameters() if weight.requires_grad):
            weight += 0.05 * torch.randn_like(weight)
        network.save_pretrained(folder)
        return network.eval()(torch.tensor([ROW])).logits[0, -1]


@torch.no_grad()
def logits_under(model, folder):
    model.lora.activate(model.lora.fit(Adapter.load(folder), folder))
    return model.plain_logits(ROW, [len(ROW) - 1])([0], None)[0]


MIXED = {
    "target_modules": "all-linear",
    "rank_pattern": {"v_proj": 12, "0.mlp.up_proj": 1},
    "alpha_pattern": {"o_proj": 3},
}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"target_modules": ["k_proj", "down_proj"], "layers_to_transform": [1], "lora_dropout": 0.3},
        {"use_rslora": True, "init_lora_weights": "gaussian"},
        {"init_lora_weights": "mica"},
        MIXED,
        MIXED | {"use_rslora": True},
    ],
)
def test_a_plain_lora_plays_as_in_peft(base, model, tmp_path, options):
    expected = written_by_peft(base, tmp_path, **options)
    torch.testing.assert_close(logits_under(model, tmp_path), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("prefix", ["", "model.language_model.", "language_model.model.", "_orig_mod.model."])
def test_other_prefixes_fit_and_a_towers_factors_are_left_out(base, model, tmp_path, prefix):
    expected = written_by_peft(base, tmp_path)
    tensors = {
        key.replace("model.layers", f"{prefix}layers"): value
        for key, value in load_file(tmp_path / WEIGHTS_FILE).items()
    }
    tower = "base_model.model.model.vision_tower.layers.0.self_attn.q_proj"
    tensors |= {f"{tower}.lora_A.weight": torch.ones(4, 64), f"{tower}.lora_B.weight": torch.ones(64, 4)}
    save_file(tensors, tmp_path / WEIGHTS_FILE)
    torch.testing.assert_close(logits_under(model, tmp_path), expected, atol=1e-4, rtol=0)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"init_lora_weights": "pissa_niter_2"}, "pissa_niter_2, which changes the base"),
        ({"init_lora_weights": "olora"}, "olora"),
        ({"use_dora": True}, "use_dora"),
        ({"modules_to_save": ["norm"]}, "modules_to_save"),
        ({"layer_replication": [[1, 2], [0, 1]]}, "layer_replication"),
        ({"target_modules": ["embed_tokens"]}, "embed_tokens"),
        ({"target_modules": ["lm_head", "q_proj"]}, "lm_head"),
    ],
)
def test_one_that_needs_more_is_refused_by_name(base, model, tmp_path, options, named):
    written_by_peft(base, tmp_path, **options)
    with pytest.raises(SelfplayError, match=named):
        logits_under(model, tmp_path)


@pytest.mark.parametrize(
    "damage", [{"lora_alpha": "8"}, {"lora_alpha": 0}, {"alpha_pattern": {"(": 1}}, {"peft_type": None}]
)
def test_a_damaged_config_is_named(base, tmp_path, damage):
    written_by_peft(base, tmp_path)
    (tmp_path / CONFIG_FILE).write_text(json.dumps(json.loads((tmp_path / CONFIG_FILE).read_text()) | damage))
    with pytest.raises(SelfplayError, match=str(tmp_path)):
        Adapter.load(tmp_path)


def test_a_run_starts_from_any_plain_lora_and_trains_all_its_ranks(base, model, tmp_path):
    expected = written_by_peft(
        base,
        tmp_path / "start",
        **MIXED | {"target_modules": ["v_proj", "up_proj"], "use_rslora": True, "alpha_pattern": {}},
    )
    settings = (f"model.name={base}", "model.lora_targets=[q_proj]", f"warm_start.start_from={tmp_path / 'start'}")
    run = smoke(tmp_path / "run", "env=kuhn", "warm_start.max_steps=0", "evaluation.games=0", *settings)
    torch.testing.assert_close(
        logits_under(model, run.adapter_folder("player", "warm_start")), expected, atol=1e-4, rtol=0
    )
    trained = Adapter.load(run.adapter_folder("player"))
    assert {name.rpartition(".")[2] for name in trained.factors} == {"q_proj", "v_proj", "up_proj"}
    assert trained.rank == 12 and all(b.any(dim=0).all() for _, b in trained.factors.values())


def test_lora_targets_choose_layers_by_the_end_of_their_names(base):
    chosen = random_adapter(load(base, lora_targets=["v_proj", "1.mlp.*"])).factors
    assert [name.removeprefix("model.layers.") for name in chosen] == [
        "0.self_attn.v_proj",
        "1.self_attn.v_proj",
        "1.mlp.gate_proj",
        "1.mlp.up_proj",
        "1.mlp.down_proj",
    ]
    with pytest.raises(SelfplayError, match=r"(?s)model.lora_targets: .*'proj'.*self_attn.q_proj"):
        load(base, lora_targets="proj")


@pytest.mark.slow
def test_a_run_that_also_adapted_a_tower_continues(tmp_path, monkeypatch):
    next(family for family in FAMILIES if family.kind == "gemma3").build().save_pretrained(tmp_path / "base")
    tiny_tokenizer().save_pretrained(tmp_path / "base")
    settings = ("env=kuhn", f"model.name={tmp_path / 'base'}", "warm_start.max_steps=0", "evaluation.games=0")

    def every_layer(network):
        return {name: m for name, m in network.named_modules() if type(m) is torch.nn.Linear and name != "lm_head"}

    with monkeypatch.context() as first_release:
        first_release.setattr("selfplay.lm.lora.layers.text_layers", every_layer)
        unbroken, _ = (smoke(tmp_path / f"run-{rounds}", *settings, f"rounds={rounds}") for rounds in (2, 1))
    continued = smoke(tmp_path / "run-1", *settings, "rounds=2")
    ours, theirs = (Adapter.load(run.adapter_folder("player")) for run in (continued, unbroken))
    assert any("vision" in name for name in ours.factors) and ours.version == theirs.version
