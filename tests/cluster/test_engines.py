import json
import math
import shutil
import subprocess
import sys

import pytest
import torch
from gradients import MODELS, SPLITS, engine_for, odd_updates, update
from helpers import ROOT, SMOKE, TRAIN, assert_close_runs, assert_same_run, files_in, relative_error, runs_in, smoke
from peft import PeftModel
from safetensors.torch import load_file
from stand_ins import serving
from transformers import AutoModelForCausalLM
from vllm_stand_in import Vllm

from selfplay.runs.folder import RunFolder

ENGINES = ["ddp", "zero1", "zero2", "zero3"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
TWO_RANKS = [*TORCHRUN, "--nproc-per-node=2"]


def finish(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def updates(tmp_path_factory):
    file = tmp_path_factory.mktemp("updates") / "updates.pt"
    finish("env", f"PYTHONPATH={ROOT / 'tests'}", *TWO_RANKS, ROOT / "tests/cluster/gradients.py", file)
    return torch.load(file)


@pytest.mark.parametrize("variant", MODELS)
@pytest.mark.parametrize("split", SPLITS, ids=str)
def test_two_ranks_apply_the_single_process_gradient(updates, variant, split):
    expected = update(engine_for(variant), slice(sum(split)))
    tolerance = 0.03 if variant == "bfloat16" else 1e-5
    for stage in range(4):
        ours = updates[stage, variant, split]
        assert relative_error(ours["gradient"], expected["gradient"]) < tolerance, stage
        assert ours["norm"] == pytest.approx(expected["norm"], rel=tolerance)
        assert relative_error(ours["weights"], expected["weights"]) < tolerance
        assert ours["weights"].dtype == ours["gradient"].dtype == torch.float32


def test_zero_really_shards(updates):
    ddp, *zero = (updates[stage, "deep"] for stage in range(4))
    assert all(len(own["own_moments"]) < 0.51 * len(ddp["own_moments"]) for own in zero)
    assert max(zero[2]["layer_weights_held"]) <= min(zero[1]["layer_weights_held"]) / 4  # two layers of eight


@pytest.mark.parametrize("split", [(5, 1), (3, 0)])
def test_under_zero3_unequal_ranks_make_equally_many_backward_passes(updates, split):
    needed, made = (updates[stage, "tree", split]["backward_passes"] for stage in (2, 3))
    assert needed[0] > needed[1]
    assert made == [needed[0]] * 2


@pytest.mark.parametrize("stage", range(4))
def test_every_engine_clips_and_skips_alike(updates, stage):
    ours, expected = updates[stage], odd_updates(engine_for("tree"), slice(6))
    assert not math.isfinite(ours["nan"]["norm"])
    assert ours["zero"]["norm"] == 0
    for skipped in ("nan", "zero"):
        assert ours[skipped]["gradient"] is None
        assert torch.equal(ours[skipped]["weights"], expected[skipped]["weights"])
    assert float(ours["clipped"]["gradient"].norm()) == pytest.approx(0.5, rel=1e-4)
    assert relative_error(ours["clipped"]["gradient"], expected["clipped"]["gradient"]) < 1e-5


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One round, and two, under each engine: a sweep that both ranks go through together."""
    folder = tmp_path_factory.mktemp("engines")
    finish(
        *TWO_RANKS, TRAIN, "-m", *SMOKE, "rounds=1,2", f"distributed={','.join(ENGINES)}", f"hydra.sweep.dir={folder}"
    )
    runs = [RunFolder(path.parent) for path in folder.glob("*/run.json")]
    assert len(runs) == 8
    return {(run.config()["distributed"]["name"], run.config()["rounds"]): run for run in runs}


@pytest.mark.parametrize("engine", ENGINES)
def test_two_rounds_on_two_ranks_equal_one_process(runs, smoke_run, engine):
    assert_close_runs(runs[engine, 2], smoke_run)


@pytest.mark.parametrize("engine", ENGINES)
def test_adapters_from_two_ranks_load_in_plain_peft(runs, smoke_run, model_folder, engine):
    tensors = load_file(runs[engine, 2].adapter_folder("evil") / "adapter_model.safetensors")
    assert all(tensor.numel() and tensor.any() for tensor in tensors.values())
    base, ids = model_folder(), torch.arange(20)[None]
    ours, expected = (
        PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), run.adapter_folder("evil"))(ids).logits
        for run in (runs[engine, 2], smoke_run)
    )
    bare = AutoModelForCausalLM.from_pretrained(base)(ids).logits
    assert (ours - expected).abs().max() < 1e-3 < (ours - bare).abs().max()


@pytest.mark.parametrize("engine", ENGINES)
def test_a_checkpoint_from_two_ranks_resumes_on_one(runs, smoke_run, tmp_path, engine):
    folder = shutil.copytree(runs[engine, 1].path, tmp_path / "run")
    assert_close_runs(smoke(folder, "rounds=2", f"distributed={engine}"), smoke_run)


def test_every_algorithm_and_the_league_give_the_same_run_on_two_ranks(tmp_path):
    league = ["env=kuhn", "rounds=2", "league.prioritised=2", "schedule.groups=5", "algorithm.minibatches=2"]
    jobs = ["algo=rloo,reinforce,ppo", "distributed=ddp,zero2,zero3", f"hydra.sweep.dir={tmp_path / 'sweep'}"]
    finish(*TWO_RANKS, TRAIN, "-m", *SMOKE, *league, *jobs)
    alone = {name: smoke(tmp_path / name, *league, f"algo={name}") for name in ("rloo", "reinforce", "ppo")}
    runs = runs_in(tmp_path / "sweep")
    assert len(runs) == 9
    for run in runs:
        expected = alone[run.config()["algorithm"]["name"]]
        assert_close_runs(run, expected)
        assert files_in(run.path, "league.json") == files_in(expected.path, "league.json")


def test_policies_on_two_bases_give_the_same_run_on_two_ranks(model_folder, tmp_path):
    words = ["env=recalltrace", f"+policies.adversary.model.name={model_folder('qwen2', hidden_size=32)}"]
    finish(*TWO_RANKS, TRAIN, *SMOKE, *words, f"run_dir={tmp_path / 'two'}")
    assert_close_runs(RunFolder(tmp_path / "two"), smoke(tmp_path / "one", *words))


def test_a_checkpoint_from_one_process_resumes_under_accelerate_launch(smoke_run, tmp_path):
    run = smoke(tmp_path, "rounds=1")
    launcher = ["accelerate", "launch", "--use_deepspeed", "--num_processes=2", "--main_process_ip=127.0.0.1"]
    output = finish(*launcher, TRAIN, *SMOKE, "rounds=2", "distributed=zero2", f"run_dir={tmp_path}")
    assert output.count("on 2 ranks with zero2") == 1
    assert_close_runs(run, smoke_run)


def test_two_nodes_resume_to_the_very_bits_of_an_unbroken_run(runs, tmp_path):
    folder = shutil.copytree(runs["zero3", 1].path, tmp_path / "run")
    arguments = [TRAIN, *SMOKE, "rounds=2", "distributed=zero3", f"run_dir={folder}"]
    with subprocess.Popen([*TORCHRUN, "--nnodes=2", "--node-rank=1", *arguments]) as second:
        finish(*TORCHRUN, "--nnodes=2", "--node-rank=0", *arguments)
    assert second.returncode == 0
    assert_same_run(RunFolder(folder), runs["zero3", 2])


def test_the_doctor_tries_the_collectives():
    output = finish(*TWO_RANKS, "--no-python", "selfplay", "doctor", *SMOKE, "distributed=zero3")
    assert output.count("ok      collectives: an all-reduce over 2 ranks with gloo") == 1


@pytest.mark.parametrize("overlap", [False, True])
def test_beside_vllm_zero3_never_holds_the_whole_model(model_folder, tmp_path, overlap):
    folder = model_folder(num_hidden_layers=8)
    rewards = "env.reward=[{name:regex,pattern:'[a-m]'},{name:logprob,role:judge,prompt:Hi,target:Hello,weight:0.1}]"
    with serving(Vllm(folder).answer) as url:
        words = [
            "env=task",
            f"model.name={folder}",
            "sampler=vllm",
            f"sampler.urls=[{url}]",
            f"sampler.overlap={overlap}",
        ]
        words += ["schedule.groups=3", "algorithm.kl=0.1", "sampling.max_tokens=3", rewards]
        script = ROOT / "tests/cluster/resident.py"
        finish(*TWO_RANKS, script, tmp_path, *SMOKE, *words, "distributed=zero3", f"run_dir={tmp_path / 'two'}")
        alone = smoke(tmp_path / "one", *words)
    whole = sum(weight.numel() for weight in AutoModelForCausalLM.from_pretrained(folder).model.layers.parameters())
    for rank in range(2):
        held = json.loads((tmp_path / f"{rank}.json").read_text())
        assert held["shard"] == whole / 2
        assert 0 < held["most_gathered"] <= whole / 4  # two layers of eight
    two = RunFolder(tmp_path / "two")
    ours, expected = (load_file(run.adapter_folder("assistant") / "adapter_model.safetensors") for run in (two, alone))
    assert max((ours[name] - expected[name]).abs().max() for name in ours) < 1e-4
    for key in ("reward", "grad_norm"):
        ours, expected = ([row[key] for row in run.metrics if key in row] for run in (two, alone))
        assert ours == pytest.approx(expected, rel=1e-3) and all(expected)
