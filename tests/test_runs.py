import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
from filelock import FileLock
from helpers import ROOT, SMOKE, assert_same_run, files_in, launch, smoke, without_timings
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

import selfplay
from selfplay import SelfplayError
from selfplay.lm.tiny import tiny_tokenizer
from selfplay.results.wandb_logging.tracking import resolve_mode
from selfplay.runs.folder import RunFolder
from selfplay.support.errors import Interrupted
from selfplay.training.trainer import Trainer


@pytest.fixture
def copied_run(smoke_run, tmp_path):
    return RunFolder(shutil.copytree(smoke_run.path, tmp_path / "copy"))


def test_the_run_folder(smoke_run):
    assert {"config.yaml", "run.json", "metrics.jsonl", "episodes", "adapters", "checkpoints", "report.html"} <= {
        path.name for path in smoke_run.path.iterdir()
    }
    assert (smoke_run.info()["status"], smoke_run.info()["format_version"]) == ("finished", 1)
    assert smoke_run.config()["env"]["view"] == "brief"
    assert {path.suffix for path in (smoke_run.path / "checkpoints").rglob("*.*")} == {".json", ".safetensors"}
    assert len(list((smoke_run.path / "checkpoints").iterdir())) == 2

    wins = [row for row in smoke_run.metrics if row.get("metric") == "win_rate"]
    stages = [("start", 0), ("warm_start", 0), ("round", 1), ("round", 2)]
    assert [(row["stage"], row["round"], row["policy"]) for row in wins] == [
        (*s, p) for s in stages for p in ("good", "evil")
    ]
    for row in wins:
        assert row["low"] <= row["mean"] <= row["high"] > row["low"]
        assert (row["kind"], row["opponent"], row["games"]) == ("eval", "naive", 4)
        assert "fifth team forced, brief view" in row["setting"]

    steps = [row for row in smoke_run.metrics if row["kind"] == "train" and row["stage"] == "round"]
    assert [row["policy"] for row in steps] == ["good", "good", "evil", "evil"] * 2
    assert {"reward", "entropy", "kl", "clip_share", "no_signal_share", "tokens_per_second"} <= steps[0].keys()
    assert all(0 < row["tokens_saved"] < row["tokens_played"] for row in steps)


@pytest.mark.slow
def test_plain_peft_gives_the_probabilities_of_a_logged_decision(tmp_path, model_folder):
    base = model_folder()
    run = smoke(tmp_path, f"model.name={base}", "warm_start.learning_rate=1e-2")
    tokenizer = AutoTokenizer.from_pretrained(base)
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), run.path / "adapters" / "evil")
    turns = [t for e in run.episodes("eval-round-0001") for t in e["turns"] if e["players"][t["seat"]] == "evil"]
    assert len(turns) > 10
    for turn in turns:
        prompt = tokenizer.apply_chat_template(turn["messages"], add_generation_prompt=True, return_dict=False)
        reply = turn["tokens"]["reply_ids"]
        for draw in turn["tokens"]["draws"]:
            ids, column = torch.tensor([prompt + reply[: draw["offset"]]]), draw["allowed"].index(reply[draw["offset"]])
            with torch.no_grad():
                adapted = model(ids).logits[0, -1, draw["allowed"]].log_softmax(-1)[column]
                with model.disable_adapter():
                    bare = model(ids).logits[0, -1, draw["allowed"]].log_softmax(-1)[column]
            assert float(adapted) == pytest.approx(draw["logprob"], abs=1e-4)
            assert float(bare) != pytest.approx(draw["logprob"], abs=1e-4)


@pytest.mark.slow
def test_four_rounds_equal_two_and_two_more(copied_run, tmp_path):
    assert_same_run(smoke(copied_run.path, "rounds=4"), smoke(tmp_path / "straight", "rounds=4"))


def test_a_finished_run_is_left_as_it_is(copied_run, smoke_run):
    assert smoke(copied_run.path, "rounds=2", "model.chunk_tokens=64").metrics == smoke_run.metrics


@pytest.mark.parametrize(
    ("kind", "stage", "count"),
    [
        ("train", "warm_start", 1),
        ("train", "warm_start", 3),
        ("eval", "warm_start", 1),
        ("train", "round", 1),
        ("train", "round", 3),
    ],
)
@pytest.mark.slow
def test_a_signal_saves_after_the_step_and_the_run_goes_on_unchanged(smoke_run, tmp_path, kind, stage, count):
    words, rows, steps_at_signal = (*SMOKE, f"run_dir={tmp_path}", "rounds=2"), [], []

    def steps(rows):
        return without_timings(row for row in rows if row["kind"] == "train")

    def signalling(row):
        rows.append(row)
        if sum((each["kind"], each["stage"]) == (kind, stage) for each in rows) == count and not steps_at_signal:
            steps_at_signal.extend(steps(rows))
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(Interrupted, match=f"saved in {tmp_path}"):
        selfplay.train(*words, callbacks=[signalling])
    assert RunFolder(tmp_path).info()["status"] == "interrupted"
    assert steps(rows) == steps_at_signal
    if stage == "round":
        with pytest.raises(SelfplayError, match="already past"):
            smoke(tmp_path, "rounds=0")
    assert_same_run(selfplay.train(*words, callbacks=[rows.append]), smoke_run)
    assert steps(rows) == steps(smoke_run.metrics)  # none was taken twice


def test_a_run_without_its_checkpoints_is_not_overwritten(copied_run, smoke_run):
    shutil.rmtree(copied_run.path / "checkpoints")
    with pytest.raises(SelfplayError, match="no checkpoint"):
        smoke(copied_run.path, "rounds=3")
    assert copied_run.metrics == smoke_run.metrics
    assert files_in(copied_run.path / "adapters") == files_in(smoke_run.path / "adapters")


@pytest.mark.slow
def test_a_frozen_opponent_may_not_change_under_a_run(copied_run, tmp_path):
    opponent = f"players.good={copied_run.path}@last"
    run = smoke(tmp_path / "run", opponent)
    assert [path.name for path in (run.path / "adapters").iterdir()] == ["evil"]
    shutil.copytree(copied_run.snapshot_folder(0), copied_run.path / "adapters", dirs_exist_ok=True)
    with pytest.raises(SelfplayError, match=r"players\.good has other weights"):
        smoke(tmp_path / "run", opponent, "rounds=2")


def test_evaluating_a_run_in_another_setting_warns(smoke_run, tmp_path, caplog):
    other = ["env.fifth_vote=printed", "sampling.temperature=0.5"]
    selfplay.evaluate(f"players.evil={smoke_run.path}", *other, "games=2", f"run_dir={tmp_path}")
    assert "was trained on 'avalon, 5 players, fifth team forced" in caplog.text
    assert "sampling.temperature=1.0" in caplog.text


@pytest.mark.slow
def test_a_killed_process_resumes_without_repeated_or_torn_rows(smoke_run, tmp_path):
    command = [sys.executable, "launch/train.py", *SMOKE, "rounds=200", f"run_dir={tmp_path}", "checkpoint_seconds=0"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(tmp_path.glob("checkpoints/0000000[4-9]")):
            time.sleep(0.005)
        process.kill()
    with (tmp_path / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"kind": "tra')
    assert_same_run(smoke(tmp_path, "rounds=2"), smoke_run)


def test_a_damaged_checkpoint_falls_back_to_the_one_before(copied_run, smoke_run, caplog):
    (max((copied_run.path / "checkpoints").iterdir()) / "policies/good/optimizer.safetensors").write_bytes(b"torn")
    assert_same_run(smoke(copied_run.path, "rounds=2"), smoke_run)
    assert "damaged" in caplog.text


def test_a_crash_is_recorded(tmp_path, monkeypatch):
    monkeypatch.setattr(Trainer, "step", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        smoke(tmp_path)
    assert RunFolder(tmp_path).info()["status"] == "failed"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["rounds=3", "seed=1", "algorithm.kl=0.5"], r"(?s)different experiment.*algorithm.kl: .*seed: was 0, now 1"),
        (["rounds=1"], "already finished 2"),
    ],
)
def test_another_experiment_is_refused_and_nothing_is_lost(copied_run, overrides, message):
    before = files_in(copied_run.path, "*.*")
    with pytest.raises(SelfplayError, match=message):
        smoke(copied_run.path, *overrides)
    with pytest.raises(SelfplayError, match="holds the results of `train`"):
        selfplay.evaluate(f"run_dir={copied_run.path}")
    assert files_in(copied_run.path, "*.*") == before


def test_a_foreign_busy_or_newer_folder_is_refused(copied_run, tmp_path):
    with pytest.raises(SelfplayError, match="neither empty nor a run folder"):
        smoke(tmp_path)
    with FileLock(copied_run.path / ".lock"), pytest.raises(SelfplayError, match="in use"):
        smoke(copied_run.path, "rounds=2")
    (copied_run.path / "run.json").write_text(json.dumps(copied_run.info() | {"format_version": 99}))
    with pytest.raises(SelfplayError, match="format 99"):
        smoke(copied_run.path, "rounds=2")


@pytest.mark.parametrize(
    "overrides",
    [
        ["env.view=transcript"],
        ["env.players=7", "env.roles=[percival,morgana,oberon]", "env.fifth_vote=printed", "algo=grpo"],
        ["env=kuhn", "sampling.reasoning_tokens=3"],
        ["env=kuhn", "model.attention=plain", "algorithm.epochs=2", "algorithm.minibatches=2"],
        ["env=kuhn", "model.dtype=bfloat16", "model.gradient_checkpointing=true", "model.attention=varlen"],
    ],
)
@pytest.mark.slow
def test_variants_train(tmp_path, overrides):
    run = smoke(tmp_path, "algorithm.entropy=0.01", *overrides)
    steps = [row for row in run.metrics if "grad_norm" in row]
    assert len(steps) >= 2
    assert steps[-1]["kl"] > 0
    assert all(0 < row["grad_norm"] < math.inf and row["unreadable_share"] == 0 for row in steps)
    assert files_in(run.snapshot_folder(0)) != files_in(run.path / "adapters")


def test_a_model_without_template_or_pad_token_trains(tmp_path, model_folder):
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = None
    run = smoke(
        tmp_path, "env=kuhn", f"model.name={model_folder('gpt2', tokenizer)}", "model.gradient_checkpointing=true"
    )
    assert max(row["logprob_gap"] for row in run.metrics if "logprob_gap" in row) < 1e-5  # GPT-2's dropout is off


def test_unconstrained_nonsense_is_counted_and_never_wins(tmp_path):
    players = ["model=tiny", "players.evil=base", "sampling.constrained=false", "sampling.max_tokens=3"]
    rows = selfplay.evaluate(*players, "games=10", f"run_dir={tmp_path}").metrics
    evil = {row["metric"]: row["mean"] for row in rows if row["policy"] == "evil"}
    assert (evil["unreadable_rate"], evil["win_rate"], evil["return"]) == (1, 0, -1.5)


@pytest.mark.slow
def test_evaluate_repeats_the_runs_own_figures(smoke_run, tmp_path):
    def figures(rows, stage, number):
        return {
            r["metric"]: r["mean"]
            for r in rows
            if r["kind"] == "eval" and (r["stage"], r["round"], r["policy"]) == (stage, number, "evil")
        }

    best = smoke_run.info()["best"]["evil"]["round"]
    sources = {"": best, "@last": 2, "@warm_start": 0, "@1": 1, "@best": best, "/adapters/evil": 2}
    for index, (suffix, number) in enumerate(sources.items()):
        run = selfplay.evaluate(f"players.evil={smoke_run.path}{suffix}", "games=4", f"run_dir={tmp_path / str(index)}")
        stage = "round" if number else "warm_start"
        again = figures(run.metrics, "evaluate", 0)
        for name in ("assassin_win_rate", "minion_win_rate"):  # only `evaluate` has these, and Evil wins as one
            assert (again.pop(name), again.pop(f"sampled_{name}")) == (again["win_rate"], again["sampled_win_rate"])
        assert again.items() <= figures(smoke_run.metrics, stage, number).items()
        versions = [
            {t["tokens"]["version"] for e in episodes for t in e["turns"] if "tokens" in t}
            for episodes in (
                run.episodes(),
                smoke_run.episodes(f"eval-round-{number:04d}" if number else "eval-warm_start"),
            )
        ]
        assert len(versions[0]) == 1
        assert versions[0] <= versions[1]


def test_a_role_or_a_seat_can_be_assigned_alone(smoke_run, tmp_path):
    players = ["players.assassin=random", f"players.seat0={smoke_run.path}"]
    run = selfplay.evaluate(*players, "games=12", "logged_episodes=12", f"run_dir={tmp_path}")
    assert {row["policy"] for row in run.metrics} == {"good", "evil", "assassin", "seat0"}
    for episode in run.episodes():
        assert episode["players"][1:] == ["random" if role == "assassin" else "naive" for role in episode["roles"][1:]]
        assert all(("tokens" in turn) == (turn["seat"] == 0) for turn in episode["turns"])


def test_kuhn_reports_name_their_measure(tmp_path):
    rows = selfplay.evaluate("env=kuhn", "players.player=random", "games=2", f"run_dir={tmp_path}").metrics
    figures = {row["metric"]: row["mean"] for row in rows}
    assert (figures["exploitability"], figures["nash_conv"]) == pytest.approx((11 / 24, 11 / 12))


@pytest.mark.slow
def test_a_sweep_gives_each_job_its_folder_and_its_offline_wandb_run(tmp_path):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("WANDB")}
    environment["NETRC"] = str(tmp_path / "no-netrc")
    arguments = ["-m", "seed=1,2", "env=kuhn", "model=tiny", "experiment=smoke"]
    result = launch("train", *arguments, cwd=tmp_path, env=environment, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stderr
    assert "Everything is in" in result.stdout
    runs = [RunFolder(path.parent) for path in sorted(tmp_path.glob("multirun_outputs/*/*/run.json"))]
    assert [run.config()["seed"] for run in runs] == [1, 2]
    for run in runs:
        (log,) = run.path.glob(f"wandb/offline-run-*/run-{run.info()['id']}.wandb")
        command = [sys.executable, "-m", "wandb", "leet", "history", "--keys", "*/player/*", "--limit", "100", str(log)]
        history = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
        last = [row["mean"] for row in run.metrics if row.get("metric") == "exploitability"][-1]
        assert "train/player/reward" in history
        assert f"{last:.8f}"[:8] in history


def test_wandb_goes_online_only_with_a_key(monkeypatch, tmp_path):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "no-netrc"))
    assert [resolve_mode(mode) for mode in ("auto", "online", "disabled")] == ["offline", "offline", "disabled"]
    monkeypatch.setenv("WANDB_API_KEY", "made-up")
    assert [resolve_mode(mode) for mode in ("auto", "offline")] == ["online", "offline"]
