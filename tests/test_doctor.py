import os
import socket
import subprocess
import sys

import pytest
from helpers import SMOKE
from stand_ins import serving
from vllm_stand_in import Vllm

from selfplay import SelfplayError
from selfplay.commands.compose.composition import compose_config
from selfplay.commands.doctor import run_doctor
from selfplay.lm.attention.cpu import CpuPlan


def doctor(*overrides):
    return run_doctor(compose_config("doctor", [*SMOKE, "env=kuhn", *overrides]))


def test_a_sound_set_up_passes_every_check_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    findings = doctor("logger=offline")
    assert {"device", "attention", "flash-attn", "DeepSpeed", "collectives", "vLLM", "model tiny", "W&B"} < set(
        findings
    )
    assert {finding.verdict for finding in findings.values()} == {"ok"}
    assert "attention: tiled in float32" in capsys.readouterr().out
    assert not any(tmp_path.iterdir())


def test_every_failure_is_shown_with_its_remedy(tmp_path, monkeypatch, capsys):
    (tmp_path / "flash_attn.py").write_text("raise ImportError('undefined symbol')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "deepspeed", None)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = ("sampler=vllm", f"sampler.urls=[http://127.0.0.1:{closed.getsockname()[1]}]")
        with pytest.raises(SelfplayError, match="would fail on: device, attention, DeepSpeed, model made/up, vLLM"):
            doctor("model.device=cuda:99", "model.name=made/up", "distributed=zero2", *server)
    shown = capsys.readouterr().out
    for remedy in ("model.device=auto", "[deepspeed]", "selfplay prepare", "does not answer", "--no-build-isolation"):
        assert remedy in shown


def test_a_wrong_gradient_is_caught(monkeypatch):
    attend = CpuPlan.__call__

    def without_gradient_of_values(plan, queries, keys, values, *others, **options):
        return attend(plan, queries, keys, values.detach(), *others, **options)

    monkeypatch.setattr(CpuPlan, "__call__", without_gradient_of_values)
    with pytest.raises(SelfplayError, match=r"would fail on: attention$"):
        doctor()


@pytest.mark.parametrize("fault", [None, "stale"])
def test_servers_are_compared_with_the_trainer(model_folder, capsys, fault):
    folder = model_folder()
    with serving(Vllm(folder, fault).answer) as url:
        overrides = (f"model.name={folder}", "sampler=vllm", f"sampler.urls=[{url}]")
        if fault:
            with pytest.raises(SelfplayError, match=r"would fail on: vLLM$"):
                doctor(*overrides)
            assert "a stale adapter" in capsys.readouterr().out
        else:
            assert "within 0.000 of the trainer" in doctor(*overrides)["vLLM"].words


def test_one_rank_in_a_job_of_several_nodes_is_told_that_gloo_was_not_tried(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_NUM_NODES", "2")
    assert doctor()["gloo"].verdict == "note"


JOINED_BUT_FOR_GLOO = """
import os, sys, torch.distributed as dist
from selfplay.cli import main
dist.init_process_group("gloo", sys.argv.pop(1), rank=int(os.environ["RANK"]), world_size=2)  # in NCCL's place
os.environ["GLOO_SOCKET_IFNAME"] = sys.argv.pop(1)
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize(("interface", "words"), [("lo", "gloo: 2 ranks reach"), ("absent0", "Set GLOO_SOCKET_IFNAME")])
def test_gloo_is_tried_between_the_ranks(tmp_path, interface, words):
    command = [sys.executable, "-c", JOINED_BUT_FOR_GLOO, f"file://{tmp_path}/store", interface, "doctor", *SMOKE]
    variables = os.environ | {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    ranks = [subprocess.Popen(command, env=variables | {"RANK": rank}, **output) for rank in "01"]
    shown, _ = (rank.communicate(timeout=200)[0] for rank in ranks)
    assert words in shown and "Traceback" not in shown
    assert [rank.returncode for rank in ranks] == [interface != "lo"] * 2
