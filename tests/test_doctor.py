import socket
import sys

import pytest
from helpers import SMOKE
from stand_ins import serving
from vllm_stand_in import Vllm

from selfplay import SelfplayError
from selfplay.commands.composition import compose_config
from selfplay.commands.doctor import run_doctor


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
    monkeypatch.setattr("selfplay.lm.scoring._grad", lambda leaf: leaf.grad * 0)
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
