"""Sampling through vLLM's protocol.

With SELFPLAY_VLLM_URLS (separated by commas) and SELFPLAY_VLLM_MODEL, the tests that take `served` use real servers.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from statistics import fmean

import pytest
import requests
import torch
from helpers import (
    ROOT,
    SMOKE,
    load,
    random_adapter,
    real_server,
    reserved_bytes,
    sampled_logprobs,
    smoke,
    trainer_for,
    training_logprobs,
)
from made_up_games import Errand, install
from stand_ins import serving
from transformers import AutoModelForCausalLM
from vllm_stand_in import Vllm

import selfplay
from selfplay import SelfplayError
from selfplay.commands.compose.composition import CONFIG_DIR
from selfplay.config.sections import SamplerConfig, SamplingConfig
from selfplay.core.episode import SampledToken, Trace
from selfplay.core.forms import Choice, Schema, Text
from selfplay.core.schemas import one_of, record
from selfplay.learn.algorithm import make_algorithm
from selfplay.learn.objective import CreditedTrace, PolicyLoss, SamplerCorrection
from selfplay.learn.policies.adapter import AdapterWeights
from selfplay.lm.lora.adapters import NO_ADAPTER
from selfplay.lm.sampling.predictor import Predictor, Query
from selfplay.lm.sampling.sampler import Request
from selfplay.lm.sampling.schema import SchemaTrie
from selfplay.lm.sampling.vllm.check import check_agreement
from selfplay.lm.sampling.vllm.sampler import VllmSampler
from selfplay.lm.sampling.vllm.servers import Servers
from selfplay.lm.scoring import Scores
from selfplay.runs.folder import RunFolder
from selfplay.support.errors import Interrupted
from selfplay.training.progress import Progress

REAL = os.environ.get("SELFPLAY_VLLM_URLS")
STAND_IN = [sys.executable, str(ROOT / "tests" / "vllm_stand_in.py")]
ORDER = Schema.of(record({"dish": one_of(["soup", "salad", "tea"]), "note": {"type": "string", "maxLength": 4}}))


@pytest.fixture(scope="module")
def folder(model_folder):
    return model_folder()


@contextmanager
def running(*servers):
    with ExitStack() as stack:
        yield [stack.enter_context(serving(server.answer)) for server in servers]


@pytest.fixture
def served(folder):
    if REAL:
        yield os.environ["SELFPLAY_VLLM_MODEL"], REAL.split(",")
    else:
        with running(Vllm(folder, "noisy"), Vllm(folder, "noisy")) as urls:
            yield folder, urls


def sampler_on(model, urls, **settings):
    return closing(
        VllmSampler(Predictor(load(model)), SamplerConfig(name="vllm", urls=urls, concurrency=8, retries=0, **settings))
    )


def through(model, urls):
    return f"model.name={model}", "sampler=vllm", f"sampler.urls=[{','.join(urls)}]", "sampler.concurrency=8"


@pytest.mark.parametrize("form", [Choice(("1", "10", "two")), Text(6), ORDER], ids=["choice", "text", "schema"])
@pytest.mark.parametrize("reasoning", [0, 3])
def test_each_form_comes_back_as_ids_that_the_trainer_scores_alike(served, form, reasoning):
    with sampler_on(*served) as sampler:
        model = sampler.predictor.model
        adapter, prompt = random_adapter(model), model.chat.prompt([{"role": "user", "content": "Order."}])
        settings, asked = (
            SamplingConfig(temperature=0.8, reasoning_tokens=reasoning),
            [Request(prompt, form, n) for n in range(6)],
        )
        traces = sampler.sample(adapter, asked, settings)
        assert [own.reply for own in sampler.sample(adapter, asked[:2], settings)] == [own.reply for own in traces[:2]]
    assert all(isinstance(form, Text) or form.read(model.chat.decode(t.reply[t.answer_start : -1])) for t in traces)
    assert 0 < (training_logprobs(model, adapter, traces) - sampled_logprobs(traces)).abs().mean() < 0.1


def test_answers_that_arrive_together_go_through_their_schema_one_at_a_time(folder, monkeypatch):
    together, inside, overlaps = threading.Barrier(4), [], []
    complete, allowed_after = Servers.complete, SchemaTrie.__getitem__

    def batched(*arguments):
        choice = complete(*arguments)
        together.wait(timeout=60)
        return choice

    def slowly(trie, reply):
        overlaps.append(len(inside))
        inside.append(reply)
        time.sleep(0.001)
        inside.pop()
        return allowed_after(trie, reply)

    monkeypatch.setattr(Servers, "complete", batched)
    monkeypatch.setattr(SchemaTrie, "__getitem__", slowly)
    with running(Vllm(folder)) as urls, sampler_on(folder, urls) as sampler:
        sampler.sample(NO_ADAPTER, [Request((1, 2), ORDER, seed) for seed in range(4)], SamplingConfig())
    assert set(overlaps) == {0}


@pytest.mark.parametrize("form", [Choice(("a", "b", "c", "d")), Text(3)], ids=["choice", "text"])
@pytest.mark.parametrize("cut", [{"top_k": 1}, {"top_p": 1e-3}])
def test_top_k_and_top_p_reach_the_server(folder, form, cut):
    with running(Vllm(folder)) as urls, sampler_on(folder, urls) as sampler:
        adapter, asked = random_adapter(sampler.predictor.model), [Request((1, 2), form, seed) for seed in range(8)]
        greedy, whole, narrow = (
            {trace.reply for trace in sampler.sample(adapter, asked, SamplingConfig(**settings), greedy)}
            for settings, greedy in (({}, True), ({}, False), (cut, False))
        )
    assert narrow == greedy != whole


def test_a_busy_server_is_asked_again_after_ever_longer_waits(folder, monkeypatch, caplog):
    server, waits = Vllm(folder), []
    monkeypatch.setattr("selfplay.lm.sampling.vllm.servers.pause", waits.append)
    with (
        serving(lambda path, body: server.answer(path, body) if len(waits) == 8 else (503, {}, {})) as url,
        closing(Servers(SamplerConfig(urls=[url], retries=8), folder)) as servers,
    ):
        assert servers.complete(NO_ADAPTER, {"prompt": [1], "max_tokens": 1, "temperature": 1, "logprobs": 0}, 0)
    assert waits == [1, 2, 4, 8, 16, 32, 60, 60]
    assert [f"{url}: 503" in message for message in caplog.messages] == [True]


@pytest.mark.slow
def test_the_reward_rises_and_no_adapter_is_left_behind(served, tmp_path, monkeypatch):
    install(monkeypatch, Errand)
    sizes = ("schedule.steps=25", "schedule.groups=8", "algorithm.learning_rate=2e-3", "algorithm.entropy=0")
    run = smoke(tmp_path, "env=kuhn", *through(*served), *sizes, "warm_start.max_steps=0", "algorithm.epochs=2")
    steps = [row for row in run.metrics if "phase" in row]
    assert fmean(row["reward"] for row in steps[-3:]) > max(steps[0]["reward"] + 0.5, 2.6)
    assert 0 < steps[0]["logprob_gap"] < 0.1 and steps[0]["capped_share"] == 0
    assert all(len(requests.get(f"{url}/v1/models", timeout=10).json()["data"]) == 1 for url in served[1])


def test_importance_weights_are_truncated_and_clipping_is_about_the_trainers_own_policy():
    traces = [
        Trace((1,), (token,), (SampledToken(0, (2, 3), logprob),), 1.0) for token, logprob in ((2, -1.0), (3, -5.0))
    ]
    decisions, logprobs = (
        [CreditedTrace(trace, 1.0, None, 0, 1) for trace in traces],
        torch.tensor([-0.5, -0.5], requires_grad=True),
    )
    for before in (None, {trace: [-0.5] for trace in traces}):
        loss = PolicyLoss(
            make_algorithm({"name": "grpo"}), decisions, [1, 1], {}, "cpu", 0, SamplerCorrection(2.0, before)
        )
        (gradient,) = torch.autograd.grad(
            loss(Scores(torch.arange(2), logprobs, torch.zeros(2), torch.zeros(2))), logprobs
        )
        assert gradient.tolist() == pytest.approx([-1.6487, -2], abs=1e-3)
        assert (loss.totals["capped_share"], loss.totals["clip_share"]) == (1, 0)


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ({"fault": "stale"}, "a stale adapter"),
        ({"fault": "ignores_adapters"}, "does not apply the adapter"),
        ({"fault": "raw_logprobs"}, "--logprobs-mode processed_logprobs"),
        ({"fault": "no_runtime_lora"}, "VLLM_ALLOW_RUNTIME_LORA_UPDATING"),
        ({"max_rank": 1}, "greater than max_lora_rank"),
        ({"max_logprobs": 2}, "refused a request: 400"),
        ({"folder": "other"}, "another base model"),
    ],
)
def test_a_server_that_disagrees_is_caught_at_start_up(folder, model_folder, server, cause):
    own = server | {"folder": model_folder(initializer_range=0.2) if "folder" in server else folder}
    with (
        running(Vllm(folder), Vllm(**own)) as urls,
        sampler_on(folder, urls) as sampler,
        pytest.raises(SelfplayError, match=f"(?s){urls[1]}.*{cause}"),
    ):
        check_agreement(sampler)


def test_a_correct_bfloat16_server_passes_however_unlikely_some_tokens_are(model_folder):
    sharp = model_folder(tie_word_embeddings=False)
    network = AutoModelForCausalLM.from_pretrained(sharp)
    network.lm_head.weight.data *= 24
    network.save_pretrained(sharp)
    servers = Vllm(sharp, dtype="bfloat16"), Vllm(sharp, "stale", dtype="bfloat16")
    with running(*servers) as urls, sampler_on(sharp, urls[:1]) as correct, sampler_on(sharp, urls[1:]) as stale:
        assert 0 < check_agreement(correct) < 0.1
        query = Query(
            correct.predictor.model.chat.prompt([{"role": "user", "content": "Name a number."}]), tuple(range(50)), 0.8
        )
        ((_, (ours,)),) = correct.predictor.blocks(NO_ADAPTER, [query])
        theirs = correct.choice_logprobs(NO_ADAPTER, *query, 0)
        assert (
            fmean(abs(a - b) for a, b in zip(ours, theirs, strict=True)) > 0.1
        )  # so an unweighted gap would refuse it
        with pytest.raises(SelfplayError, match="a stale adapter"):
            check_agreement(stale)


def test_no_cache_is_reserved_beside_servers(served):
    with reserved_bytes() as reserved:
        trainer = trainer_for("env=kuhn", *through(*served), "algorithm.kl=0.1", "algorithm.epochs=2")
        assert trainer.step(trainer.experiment.phases[0], seed=0)[1]["player"]["kl"] < 0.01
    assert not reserved
    trainer.adapters.sampler.close()


@pytest.mark.slow
def test_with_overlap_matches_are_one_version_behind_and_the_reward_still_rises(served, tmp_path, monkeypatch):
    install(monkeypatch, Errand)
    update, versions = AdapterWeights.update, []

    def noting_update(weights, loss, settings):
        versions.append((weights.trainable.adapter.version, {trace.version for trace in loss.batch.traces}))
        return update(weights, loss, settings)

    monkeypatch.setattr(AdapterWeights, "update", noting_update)
    sizes = ("schedule.steps=25", "schedule.groups=8", "algorithm.learning_rate=2e-3", "algorithm.entropy=0")
    run = smoke(tmp_path, "env=kuhn", *through(*served), *sizes, "warm_start.max_steps=0", "sampler.overlap=true")
    steps = [row for row in run.metrics if "phase" in row]
    assert [row["staleness"] for row in steps] == [0] + [1] * 24
    assert [drawn_by for _, drawn_by in versions[:5]] == [{versions[max(n - 1, 0)][0]} for n in range(5)]
    assert fmean(row["reward"] for row in steps[-3:]) > max(steps[0]["reward"] + 0.5, 2.6)


def test_with_overlap_a_stopped_run_loses_no_finished_step(folder, tmp_path, monkeypatch):
    stepped = Progress.on_step_end

    def stop_after_the_second(progress, *arguments):
        stepped(progress, *arguments)
        if arguments[3] == 2:
            signal.raise_signal(signal.SIGTERM)

    with running(Vllm(folder)) as urls:
        words = (
            "env=kuhn",
            *through(folder, urls),
            "schedule.steps=4",
            "warm_start.max_steps=0",
            "sampler.overlap=true",
        )
        with monkeypatch.context() as patch, pytest.raises(Interrupted):
            patch.setattr(Progress, "on_step_end", stop_after_the_second)
            smoke(tmp_path, *words)
        before = RunFolder(tmp_path).metrics
        after = smoke(tmp_path, *words).metrics
    assert after[: len(before)] == before
    assert [(row["step"], row["staleness"]) for row in after if "phase" in row] == [(1, 0), (2, 1), (3, 0), (4, 1)]


def test_another_json_grammar_is_named(folder):
    with (
        running(Vllm(folder, "any_whitespace")) as urls,
        sampler_on(folder, urls) as sampler,
        pytest.raises(SelfplayError, match="disable_any_whitespace"),
    ):
        sampler.sample(random_adapter(sampler.predictor.model), [Request((1, 2), ORDER, 0)], SamplingConfig())


def test_a_seat_keeps_to_one_server_and_a_restarted_one_gets_its_adapter_again(folder):
    servers = Vllm(folder), Vllm(folder)
    with running(*servers) as urls, sampler_on(folder, urls) as sampler:
        adapter = random_adapter(sampler.predictor.model)
        asked = [Request((seat,) * turn, Text(2), turn, seat) for seat in range(4) for turn in (1, 2, 3)]
        first = sampler.sample(adapter, asked, SamplingConfig())
        assert [{prompt[0] for prompt in server.prompts} for server in servers] == [{0, 2}, {1, 3}]
        servers[0].restart()
        assert sampler.sample(adapter, asked, SamplingConfig()) == first
        assert [server.loads for server in servers] == [2, 1]
        sampler.forget()
        assert servers[0].adapters
        sampler.forget()
        assert not servers[0].adapters


@pytest.mark.slow
def test_a_server_killed_mid_step_costs_nothing_and_losing_all_makes_nothing_up(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_ALLOW_RUNTIME_LORA_UPDATING", "1")
    small, survivor = ("env=kuhn", "warm_start.max_steps=0", "sampler.retries=0", "evaluation.games=0"), Vllm(folder)
    with running(survivor) as urls:
        unbroken = smoke(tmp_path / "unbroken", *through(folder, urls), *small)
        asked, survivor.prompts = len(survivor.prompts), []
        with ExitStack() as doomed:
            flags = ["serve", folder, "--logprobs-mode", "processed_logprobs", "--port"]
            url, sample, once = (
                doomed.enter_context(real_server(lambda port: [*STAND_IN, *flags, str(port)])),
                VllmSampler.sample,
                threading.Event(),
            )

            def kill_on_the_second_turn(*arguments):
                if once.is_set():
                    doomed.close()
                once.set()
                return sample(*arguments)

            monkeypatch.setattr(VllmSampler, "sample", kill_on_the_second_turn)
            broken = smoke(tmp_path / "broken", *through(folder, [*urls, url]), *small)
        assert len(survivor.prompts) <= asked
    assert [row.get("reward") for row in broken.metrics] == [row.get("reward") for row in unbroken.metrics]
    with pytest.raises(SelfplayError, match="no vLLM server answered in 1 rounds"):
        smoke(broken.path, *through(folder, [url]), *small, "rounds=2")
    assert broken.info()["rounds_done"] == 1


@pytest.mark.parametrize("recipe", [path.stem for path in sorted(CONFIG_DIR.glob("experiment/*[0-9]b*.yaml"))])
@pytest.mark.slow
def test_every_recipe_runs_when_shrunk(recipe, tmp_path):
    shorter = {"avalon": ["env.view=brief"] * ("1gpu" not in recipe), "recalltrace": ["env.steps=2", "env.nodes=6"]}
    sizes = (
        "sampling.max_tokens=4",
        "schedule.steps=1",
        "schedule.groups=1",
        "schedule.group_size=2",
        "warm_start.max_steps=0",
    )
    own = (
        f"experiment=[{recipe},smoke]",
        "sampler=local",
        "evaluation.games=1",
        "evaluation.validation_games=0",
        "evaluation.both_ways=false",
    )
    run = selfplay.train(
        "model=tiny", "logger=none", *own, *sizes, *shorter.get(recipe.split("_")[0], []), f"run_dir={tmp_path}"
    )
    assert run.info()["status"] == "finished" and any("reward" in row for row in run.metrics)


def test_a_four_bit_base_learns(tmp_path, monkeypatch):
    install(monkeypatch, Errand)
    sizes = ("schedule.steps=25", "schedule.groups=8", "algorithm.learning_rate=2e-3", "algorithm.entropy=0")
    rows = smoke(tmp_path, "env=kuhn", "model.four_bit=true", *sizes, "warm_start.max_steps=0").metrics
    assert [row["reward"] for row in rows if "phase" in row][-1] > 2.6
    assert load(four_bit=True).lora.layers["model.layers.0.mlp.up_proj"].weight.dtype == torch.uint8


def test_estimate_reports_agreement_memory_and_hours(served, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    figures = selfplay.estimate(*SMOKE, "env=kuhn", *through(*served), "rounds=1000")
    assert 0 < figures["server_gap_at_start"] < 0.1 and figures["ram_gib"] > 0.1
    assert figures["total_hours"] > figures["rounds_hours"] > 100 * figures["warm_start_hours"] > 0
    assert "total hours" in capsys.readouterr().out and not any(tmp_path.iterdir())


@pytest.mark.slow
def test_the_batch_script_starts_its_servers_trains_and_stops_them(folder, tmp_path):
    (tmp_path / "vllm").write_text(f'#!/bin/sh\nexec {" ".join(STAND_IN)} "$@"\n')
    (tmp_path / "vllm").chmod(0o755)
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"  # noqa: PTH120
    environment = os.environ | {
        "VLLM": str(tmp_path / "vllm"),
        "MODEL": folder,
        "MAX_LORA_RANK": "12",
        "CUDA_VISIBLE_DEVICES": "90,91",
        "PATH": path,
    }
    command = ["bash", ROOT / "launch/slurm/train_vllm.sbatch", *SMOKE, "env=kuhn", f"model.name={folder}"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=200)
    assert result.returncode == 0 and "Finished in" in result.stdout, result.stderr
    with pytest.raises(ProcessLookupError):
        os.kill(int(result.stderr.partition("stand-in ")[2].split()[0]), 0)
