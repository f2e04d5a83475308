"""A saved policy plays, and is handed over, on the base and under the settings with which it was measured."""

import json
import shutil
from copy import deepcopy
from unittest.mock import patch

import pytest
import torch
from families import FAMILIES, with_tower
from helpers import load, random_adapter, smoke
from peft import PeftModel
from safetensors.torch import load_file
from test_released_runs import edit_config
from transformers import CONFIG_MAPPING, AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer

import selfplay
from selfplay import SelfplayError, make_game
from selfplay.commands.compose.composition import compose_config
from selfplay.commands.export import export
from selfplay.config.commands import EvaluateConfig, PlayConfig
from selfplay.config.sections import ModelConfig
from selfplay.lm.export import write_merged
from selfplay.lm.loading import pretrained_model
from selfplay.lm.lora.adapters import Adapter
from selfplay.lm.sampling.predictor import Predictor
from selfplay.lm.tiny import tiny_tokenizer
from selfplay.players.roster import Roster
from selfplay.players.sources import read_sources
from selfplay.training.experiment import Experiment
from selfplay.training.trainer import Trainer

CHAT = [{"role": "user", "content": "Hello."}]
TEMPLATE = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{{ eos_token }}{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}[assistant]{% endif %}"
SHORT = ("warm_start.max_steps=0", "evaluation.games=0", "schedule.steps=1", "quiet=true")
ROW = torch.arange(30, 50)[None]


def seated(command, key, *words):
    values = compose_config(command, ["model=tiny", *words])
    if command == "train":
        return Trainer(Experiment.read(values)).frozen[key]
    config = (EvaluateConfig if command == "evaluate" else PlayConfig).read(values)
    game = config.make_game()
    sources = read_sources(game, {key: config.players.get(key) or config.from_run}, config.model)
    return Roster(game, config).lineup(sources, config.sampling)[key]


def exploitability(run):
    return [row["mean"] for row in run.metrics if row.get("metric") == "exploitability"][-1]


@pytest.fixture(scope="module")
def cool_run(tmp_path_factory):
    own = ("sampling.temperature=0.5", "sampling.max_tokens=7", "+policies.good.sampling.temperature=0.25")
    return smoke(tmp_path_factory.mktemp("cool"), *SHORT, "rounds=0", *own)


@pytest.mark.parametrize("command", ["train", "evaluate", "play"])
def test_a_seated_run_brings_its_sampling_unless_the_command_names_it(cool_run, command):
    settings = seated(command, "good", f"players.good={cool_run}").settings
    assert (settings.temperature, settings.max_tokens) == (0.25, 7)
    settings = seated(command, "good", f"players.good={cool_run}", "sampling.temperature=1.0").settings
    assert (settings.temperature, settings.max_tokens) == (1, 7)


def test_the_commands_own_run_does_too_and_so_do_its_adapters(cool_run, tmp_path):
    assert seated("evaluate", "good", f"from_run={cool_run}").settings.temperature == 0.25
    assert seated("evaluate", "good", f"from_run={cool_run}", "sampling.temperature=0.5").settings.temperature == 0.5
    export(str(cool_run), tmp_path / "good", "adapter", "good")
    for folder in (tmp_path / "good", cool_run.path / "adapters" / "good"):
        assert seated("evaluate", "good", f"players.good={folder}").settings.temperature == 0.25


def test_a_run_keeps_how_its_frozen_player_sampled(cool_run, tmp_path):
    run = smoke(tmp_path, *SHORT, "rounds=0", f"players.good={cool_run}", "sampling.temperature=2")
    for command, word in (("train", f"run_dir={run}"), ("train", f"from_run={run}"), ("evaluate", f"from_run={run}")):
        settings = seated(command, "good", word).settings
        assert (settings.temperature, settings.max_tokens) == (2, 7)
    edit_config(run.path, lambda config: config.pop("players_follow"))  # as an earlier release wrote it
    assert seated("train", "good", f"run_dir={run}").settings.max_tokens == run.config()["sampling"]["max_tokens"]


@pytest.mark.slow
def test_a_four_bit_run_is_played_and_merged_on_its_rounded_base(tmp_path):
    run = smoke(tmp_path / "run", "env=kuhn", "model.four_bit=true", *SHORT)
    for form in ("adapter", "merged"):
        export(f"{run}@1", tmp_path / form, form)

    def measured(player, *words):
        words = ("env=kuhn", "model=tiny", f"players.player={player}", f"run_dir={tmp_path / 'test'}", *words)
        shutil.rmtree(tmp_path / "test", ignore_errors=True)
        return exploitability(selfplay.evaluate(*words, games=1, quiet=True))

    for player in (f"{run}@1", run.snapshot_folder(1) / "player", tmp_path / "adapter", f"hf:{tmp_path / 'merged'}"):
        assert measured(player) == pytest.approx(exploitability(run), abs=1e-4), player
    assert measured(f"{run}@1", "model.four_bit=false") != pytest.approx(exploitability(run), abs=1e-3)
    with patch.object(Predictor, "__init__", autospec=True, side_effect=Predictor.__init__) as built:
        selfplay.load_policy(run)
    assert [call.args[1].config.four_bit for call in built.call_args_list] == [True]


def test_a_four_bit_base_has_the_gradient_of_its_rounded_weights_after_it_has_sampled():
    ids, gradients = torch.arange(12)[None], []
    for dequantised in (False, True):
        network, _ = pretrained_model(ModelConfig(name="tiny", four_bit=True), torch.float32, torch.device("cpu"))
        network = network.dequantize(torch.float32) if dequantised else network
        with torch.no_grad():
            network(ids)
            inputs = network.get_input_embeddings()(ids)
        loss = network(inputs_embeds=inputs.requires_grad_(), labels=ids).loss
        gradients += torch.autograd.grad(loss, inputs)
    torch.testing.assert_close(*gradients)


@pytest.fixture
def adapter(tmp_path):
    random_adapter(load()).save(tmp_path / "adapter", "tiny")
    return tmp_path / "adapter"


@pytest.mark.parametrize("layout", ["jinja", "in the config", "named", "alone"])
def test_an_adapter_plays_under_the_template_saved_with_it(adapter, layout):
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = {"default": TEMPLATE, "tool_use": "unused"} if layout == "named" else TEMPLATE
    if layout == "alone":
        (adapter / "chat_template.jinja").write_text(TEMPLATE)
    else:
        tokenizer.eos_token = "<|start|>"
        tokenizer.save_pretrained(adapter, save_jinja_files=layout == "jinja")
    expected = tuple(tokenizer.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"])
    assert seated("evaluate", "player", "env=kuhn", f"players.player={adapter}").chat.prompt(CHAT) == expected
    started = compose_config("train", ["env=kuhn", "model=tiny", f"warm_start.start_from={adapter}"])
    assert load(**started["model"]).chat.prompt(CHAT) == expected


def test_the_bases_own_template_needs_no_second_model_and_a_foreign_token_is_refused(adapter):
    tokenizer, model = tiny_tokenizer(), load().config
    tokenizer.save_pretrained(adapter)
    assert read_sources(make_game("kuhn"), {"player": str(adapter)}, model)["player"].model == model
    tokenizer.add_special_tokens({"eos_token": "<|done|>"})
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(adapter)
    with pytest.raises(SelfplayError, match=r"writes <\|done\|>, a token that tiny does not have"):
        read_sources(make_game("kuhn"), {"player": str(adapter)}, model)


LLAMA4_TOWER = {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28, "patch_size": 14}
WITH_TWO_CLASSES = {
    "qwen3_5": next(family.settings for family in FAMILIES if family.kind == "qwen3_5"),
    "llama4": with_tower("llama4_text", LLAMA4_TOWER | {"projector_input_dim": 16, "projector_output_dim": 16}),
}


@pytest.mark.filterwarnings("ignore:Found unexpected adapter keys", "ignore:.*no modules were excluded")
@pytest.mark.filterwarnings("error:.*missing adapter keys")
@pytest.mark.parametrize("kind", WITH_TWO_CLASSES)
@torch.no_grad()
def test_an_adapter_loads_on_the_checkpoints_own_class_and_on_its_decoder(kind, tmp_path):
    base, saved, merged = (tmp_path / name for name in ("base", "adapter", "merged"))
    torch.manual_seed(0)
    whole = AutoModelForImageTextToText.from_config(CONFIG_MAPPING[kind](**deepcopy(WITH_TWO_CLASSES[kind])))
    whole.save_pretrained(base)
    tiny_tokenizer().save_pretrained(base)
    model = load(str(base))
    adapter = random_adapter(model)
    adapter.save(saved, str(base), names=model.layer_names)
    assert model.lora.fit(Adapter.load(saved)).version == adapter.version
    model.lora.activate(adapter)
    expected = model.plain_logits(tuple(ROW[0].tolist()), [ROW.shape[1] - 1])([0], None)[0]
    networks = [
        PeftModel.from_pretrained(auto.from_pretrained(base), saved)
        for auto in (AutoModelForImageTextToText, AutoModelForCausalLM)
    ]
    adapter.save(saved, str(base))  # as an earlier release did
    write_merged(model.config, saved, merged)
    assert load_file(merged / "model.safetensors").keys() == load_file(base / "model.safetensors").keys()
    for network in (*networks, AutoModelForImageTextToText.from_pretrained(merged)):
        torch.testing.assert_close(network(input_ids=ROW).logits[0, -1], expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("form", ["adapter", "merged"])
def test_an_export_has_all_the_tokenizers_files_and_the_runs_template(model_folder, tmp_path, form):
    base = shutil.copytree(model_folder(), tmp_path / "base")
    (tmp_path / "own.jinja").write_text(TEMPLATE)
    model = f"model.name={base}", f"model.chat_template={tmp_path / 'own.jinja'}"
    run = smoke(tmp_path / "run", "env=kuhn", *SHORT, "rounds=0", *model)
    files = {"tokenizer.model": "pieces", "tokenizer.model.v3": "more", "special_tokens_map.json": "{}"}
    for name, text in files.items():
        (base / name).write_text(text)
    export(str(run), tmp_path / form, form)
    assert {name: (tmp_path / form / name).read_text() for name in files} == files
    tokenizer, chat = AutoTokenizer.from_pretrained(tmp_path / form), [{"role": "user", "content": "Hi"}]
    assert tokenizer.chat_template.endswith(TEMPLATE)  # what comes before it renders tools
    prompt = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    assert prompt == f"[user]Hi{tokenizer.eos_token}[assistant]"
    shutil.rmtree(base)
    export(str(run), tmp_path / "bare", "adapter")
    assert json.loads((tmp_path / "bare" / "selfplay.json").read_text())["model"]["chat_template"] == TEMPLATE
