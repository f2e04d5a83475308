"""A shell under `srun --pty`, servers with a short context, and the data that `prepare` caches for hooks."""

import json
import os
import signal
import subprocess
import sys
from contextlib import closing
from subprocess import CalledProcessError, check_call

import pytest
from helpers import SMOKE, load
from stand_ins import serving
from vllm_stand_in import Vllm, refusal

from selfplay import Choice, Decision, Text
from selfplay.cluster.launcher import launched_rank
from selfplay.cluster.slurm import leave
from selfplay.config.sections import SamplerConfig, SamplingConfig
from selfplay.lm.lora.adapters import NO_ADAPTER
from selfplay.lm.player import ModelPlayer
from selfplay.lm.sampling.predictor import Predictor
from selfplay.lm.sampling.vllm.sampler import VllmSampler
from selfplay.support.errors import Interrupted

STEP = {"JOB_ID": 1, "STEP_ID": 2, "STEP_NUM_TASKS": 3, "STEP_NUM_NODES": 1, "STEP_TASKS_PER_NODE": 3, "LOCALID": 0}


@pytest.mark.parametrize(
    ("terminal", "typed", "rank", "found"),
    [(True, True, 0, (0, 1)), (True, False, 0, (0, 3)), (True, False, 1, (1, 3)), (False, True, 0, (0, 3))],
)
def test_a_typed_command_is_alone_and_a_step_started_from_that_shell_is_not(monkeypatch, terminal, typed, rank, found):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, process_group=0 if typed else None) as task:
        variables = STEP | {"PROCID": rank, "TASK_PID": task.pid} | ({"PTY_PORT": 1} if terminal else {})
        monkeypatch.setattr(os, "environ", {f"SLURM_{key}": str(value) for key, value in variables.items()})
        monkeypatch.delattr(sys, "ps1", raising=False)
        assert launched_rank() == found


def unlisted(server):
    """Put the server behind a proxy that lists no limit."""

    def answer(path, body):
        if path == "/v1/models":
            return 200, {"data": [{"id": server.name}]}, {}
        status, content, headers = server.answer(path, body)
        stated = f"This model's maximum context length is {server.max_model_len} tokens."
        return refusal(400, stated) if status == 400 else (status, content, headers)

    return answer


@pytest.mark.parametrize("form", [Text(4), Choice(("yes", "no"))], ids=["text", "choice"])
@pytest.mark.parametrize("listed", [True, False])
def test_only_a_prompt_over_the_servers_context_fails_also_after_a_restart_with_less(model_folder, form, listed):
    server = Vllm(model_folder(), max_model_len=300)
    model = load(model_folder())
    with (
        serving(server.answer if listed else unlisted(server)) as url,
        closing(VllmSampler(Predictor(model), SamplerConfig(name="vllm", urls=[url], concurrency=2))) as sampler,
    ):
        player = ModelPlayer("player", model.chat, sampler, NO_ADAPTER, SamplingConfig())
        asked = [Decision(0, "player", form, [{"role": "user", "content": "a" * n}], list) for n in (400, 5, 200)]
        assert [reply.overlong for reply in player.answer(asked, [0, 1, 2])] == [True, False, False]
        server.max_model_len = 150
        replies = player.answer(asked, [0, 1, 2])
    assert [reply.overlong for reply in replies] == [True, False, True]
    assert "--max-model-len" in replies[0].failure


@pytest.mark.slow
def test_prepare_caches_the_data_of_lm_evals_tasks(tmp_path):
    pytest.importorskip("lm_eval")
    (tmp_path / "rows.jsonl").write_text('{"question": "2 + 2 =", "answer": " 4"}\n')
    task = {"task": "sums", "dataset_path": "json", "dataset_kwargs": {"data_files": {"test": "rows.jsonl"}}}
    task |= {"test_split": "test", "output_type": "loglikelihood", "doc_to_text": "question", "doc_to_target": "answer"}
    (tmp_path / "sums.yaml").write_text(json.dumps(task))
    command = [sys.executable, "-c", "from selfplay.cli import main; main()", "prepare", *SMOKE, "seed=0,1"]
    command.append("evaluation.hooks=[{name:lm-eval,tasks:sums.yaml}]")
    variables = os.environ | {"HF_DATASETS_CACHE": str(tmp_path / "cache")}
    result = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=200)
    assert result.stdout.count("the hook lm-eval") == 1, result.stderr
    assert list(tmp_path.glob("cache/**/*.arrow"))


@pytest.mark.parametrize(("command", "raised"), [("kill -TERM $$", SystemExit), ("exit 1", CalledProcessError)])
def test_a_requeue_that_ends_its_own_scontrol_is_no_failure_of_the_job(command, raised, monkeypatch, tmp_path):
    monkeypatch.setenv("SUBMITIT_FOLDER", str(tmp_path))
    former = signal.signal(signal.SIGUSR2, lambda *_: check_call(["sh", "-c", command]))
    try:
        with pytest.raises(raised):
            leave(Interrupted(tmp_path, time_is_up=True), 0, finds_its_folder=True)
    finally:
        signal.signal(signal.SIGUSR2, former)
