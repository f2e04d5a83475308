"""Evaluation hooks: a user's own, lm-eval's tasks and reasoning-gym's."""

import json
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, SMOKE, TRAIN, assert_same_run, files_in, smoke, without_timings
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

import selfplay
from selfplay import SelfplayError

HOOKS = """
from pathlib import Path
import selfplay

HERE = Path(__file__).parent
PROMPTS = ["Say something.", "What now?", "Count to three."]

class Probe(selfplay.Plugin):
    def __call__(self, policy):
        self.state["calls"] = self.state.get("calls", 0) + 1
        texts = policy.generate(PROMPTS, max_tokens=20)
        stop = [text[len(text) // 2] for text in texts if text][:1] or ["x"]
        assert policy.generate(PROMPTS, 20, stop=stop) == [text.partition(stop[0])[0] for text in texts]
        (HERE / "texts.txt").write_text(ascii(texts))
        drawn = policy.generate(PROMPTS, max_tokens=4, temperature=1.0)
        return {
            "calls": self.state["calls"],
            "length": [len(text) for text in drawn],
            "loss": [-value for value in policy.score(PROMPTS, ["Yes", "No", "1 2 3"])],
        }

    lower_is_better: tuple = ("loss",)

def fragile(policy):
    if (HERE / f"break-{policy.stage}").exists():
        return {"ratio": 1 / 0}
    return {}

def too_long(policy):
    return {"score": policy.score(["a", "b" * 100_000], ["c", "d"])}

def returning(policy, value):
    return value

def greedy(policy, more):
    return {}
"""


@pytest.fixture
def hooks(tmp_path):
    (file := tmp_path / "hooks.py").write_text(HOOKS)
    return file


def hook_rows(run):
    return {(row["stage"], row["round"], row["metric"]): row for row in run.metrics if "hook" in row}


def last_values(run, metric):
    return [record["metrics"][metric] for record in run.records("round-0001") if metric in record["metrics"]]


@pytest.mark.slow
def test_hooks_disturb_no_training_and_a_broken_one_loses_none(tmp_path, hooks):
    settings = ("env=kuhn", "rounds=2", f"evaluation.hooks=[{hooks}:Probe,{hooks}:fragile]")
    plain, whole = smoke(tmp_path / "plain", *settings[:2]), smoke(tmp_path / "whole", *settings)
    assert files_in(plain.path / "snapshots") == files_in(whole.path / "snapshots")
    assert without_timings(plain.metrics) == without_timings(row for row in whole.metrics if "hook" not in row)
    calls = {key[:2]: row["mean"] for key, row in hook_rows(whole).items() if key[2] == "Probe.calls"}
    assert calls == {("start", 0): 1, ("warm_start", 0): 2, ("round", 1): 3, ("round", 2): 4}
    assert "player: Probe" in (whole.path / "report.html").read_text()
    (found,) = selfplay.compare(whole, metric="Probe.loss")
    assert (found.cases, found.lower_is_better) == (3, True)
    assert (
        selfplay.compare(whole, metric="Probe.calls")[0].verdict == "no difference shown"
    )  # it has no spread to go by

    for stage in ("start", "warm_start", "round"):
        (flag := tmp_path / f"break-{stage}").touch()
        for _ in range(2):
            with pytest.raises(SelfplayError, match=r"ZeroDivisionError.*hooks.py, line 26"):
                smoke(tmp_path / "parted", *settings)
        flag.unlink()
    trained = [row for row in selfplay.load_runs(tmp_path / "parted").steps.to_dict("records") if row["round"] == 1]
    parted = smoke(tmp_path / "parted", *settings)
    assert_same_run(whole, parted)
    kept = [row["seconds"] for row in parted.metrics if (row["kind"], row["round"]) == ("train", 1)]
    assert kept == [row["seconds"] for row in trained] != []  # so those steps were not taken again


@pytest.mark.slow
def test_a_hook_reads_the_adapter_as_plain_peft_does_and_the_example_runs(tmp_path, hooks, model_folder):
    folder, example = model_folder(), ROOT / "examples" / "capitals_hook.py"
    settings = [f"evaluation.hooks=[{hooks}:Probe,{example}:capitals]", "warm_start.learning_rate=0.02"]
    run = smoke(tmp_path / "run", "env=kuhn", f"model.name={folder}", *settings)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(folder), run.adapter_folder("player"))
    chat = [{"role": "user", "content": "Count to three."}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
    reply = tokenizer.encode("1 2 3", add_special_tokens=False)
    with torch.no_grad():
        logprobs = model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
    assert last_values(run, "Probe.loss")[2] == pytest.approx(
        -logprobs[range(len(reply)), reply].sum().item(), abs=1e-3
    )
    rows = hook_rows(run)
    assert abs(rows["start", 0, "Probe.loss"]["mean"] - rows["round", 1, "Probe.loss"]["mean"]) > 0.01
    assert rows["round", 1, "capitals.right_rate"]["cases"] == 6


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("[FILE:missing]", "unknown name 'missing'"),
        ("[FILE:greedy]", r"hooks.py, line 35\) must take the policy"),
        ("[{name:FILE:fragile,size:3}]", "size"),
        ("[lm_eval]", "Did you mean 'lm-eval'"),
        ("[{name:lm-eval,tasks:none.yaml}]", "there is no none.yaml"),
        ("[{name:lm-eval,tasks:a,limt:3}]", "Did you mean 'limit'"),
        ("[FILE:fragile] model=tabular env=recalltrace experiment=recalltrace_tabular", "trains none"),
    ],
)
def test_a_mistake_shows_before_the_run_begins(tmp_path, hooks, override, words):
    with pytest.raises(SelfplayError, match=words):
        smoke(tmp_path / "run", "env=kuhn", *f"evaluation.hooks={override}".replace("FILE", str(hooks)).split())
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_evaluate_gives_a_stage_the_figures_that_its_run_gave_it(tmp_path, hooks):
    setting = f"hooks=[{hooks}:Probe]"
    run = smoke(tmp_path / "run", "env=kuhn", "warm_start.learning_rate=0.02", f"evaluation.{setting}")
    losses = []
    for stage, key in {"start": ("start", 0), "1": ("round", 1)}.items():
        again = selfplay.evaluate(f"from_run={run.path}@{stage}", "games=1", setting, run_dir=tmp_path / stage)
        losses.append(hook_rows(again)["evaluate", 0, "Probe.loss"]["mean"])
        assert losses[-1] == pytest.approx(hook_rows(run)[*key, "Probe.loss"]["mean"], abs=1e-3)
    assert abs(losses[0] - losses[1]) > 0.01
    (found,) = selfplay.compare(tmp_path / "start", tmp_path / "1", metric="Probe.loss")
    assert (found.cases, found.lower_is_better) == (3, True)
    assert found.difference == pytest.approx(losses[1] - losses[0])
    assert "player: Probe" in (again.path / "report.html").read_text()


def test_evaluate_refuses_hooks_without_a_language_model(tmp_path, hooks):
    with pytest.raises(SelfplayError, match="no policy is one"):
        selfplay.evaluate("env=kuhn", f"hooks=[{hooks}:fragile]", run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_evaluations_folder_is_not_trusted_with_even_a_built_in_hook(tmp_path):
    config = selfplay.evaluate("env=kuhn", "games=1", run_dir=tmp_path).path / "config.yaml"
    config.write_text(config.read_text().replace("hooks: []", "hooks: [{name: lm-eval, tasks: a, include_path: .}]"))
    with pytest.raises(SelfplayError, match="never trusted"):
        selfplay.evaluate(run_dir=tmp_path)


@pytest.mark.parametrize("value", ["3", "{a:text}", "{a:[]}", "{a:[1,null]}", "{a:[[1]]}"])
def test_what_is_no_metric_is_refused_with_the_hooks_line(tmp_path, hooks, value):
    with pytest.raises(SelfplayError, match=r"returning \(.*hooks.py, line 32\)"):
        smoke(tmp_path / "run", "env=kuhn", f"evaluation.hooks=[{{name:{hooks}:returning,value:{value}}}]")


@pytest.mark.slow
def test_two_ranks_share_a_hooks_work_and_stop_together(tmp_path, hooks):
    def on_two_ranks(name, *settings):
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node=2"]
        command = [*torchrun, "--master-port=29641", TRAIN, *SMOKE, *settings, f"run_dir={tmp_path / name}"]
        return subprocess.run(command, capture_output=True, text=True, timeout=400)

    settings = ("env=kuhn", f"evaluation.hooks=[{hooks}:Probe]")
    alone = hook_rows(smoke(tmp_path / "alone", *settings))
    result = on_two_ranks("two", *settings)
    assert result.returncode == 0, result.stderr
    shared = selfplay.load_runs(tmp_path / "two").evaluations.dropna(subset="hook")
    assert list(shared["mean"]) == pytest.approx([row["mean"] for row in alone.values()], rel=1e-3)
    result = on_two_ranks("broken", "env=kuhn", f"evaluation.hooks=[{hooks}:too_long]")  # the second rank's share fails
    assert result.returncode
    assert "exceed the context" in result.stderr
    assert "hooks.py, line 30" in result.stderr


TASKS = {
    "pick": {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": "label", "num_fewshot": 1},
    "write": {
        "output_type": "generate_until",
        "doc_to_target": "{{choices[label]}}",
        "generation_kwargs": {"until": ["\n"], "max_gen_toks": 4},
    },
    "read": {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "question"},
    "last": {"output_type": "loglikelihood", "doc_to_target": "{{choices[0]}}"},
}


@pytest.mark.slow
@pytest.mark.parametrize("chat", [False, True])
def test_lm_eval_gives_the_figures_of_the_harness_on_the_saved_adapter(tmp_path, model_folder, chat):
    lm_eval = pytest.importorskip("lm_eval")
    from lm_eval.tasks import TaskManager

    rows = [{"question": f"{n} + {n} =", "choices": [str(2 * n), "many", "x"], "label": n % 3} for n in range(9)]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    data = {"data_files": {"test": str(tmp_path / "rows.jsonl")}, "cache_dir": str(tmp_path / "cache")}
    common = {"dataset_path": "json", "dataset_kwargs": data, "test_split": "test", "doc_to_text": "question"}
    for name, task in TASKS.items():
        (tmp_path / f"{name}.yaml").write_text(json.dumps({"task": name} | common | task))
    folder, files = model_folder(), ",".join(f"{tmp_path}/{name}.yaml" for name in TASKS)
    hook = f"evaluation.hooks=[{{name:lm-eval,tasks:[{files}],limit:8,apply_chat_template:{chat}}}]"
    run = smoke(tmp_path / "run", "env=kuhn", f"model.name={folder}", "warm_start.learning_rate=0.02", hook)
    theirs = lm_eval.simple_evaluate(
        "hf",
        {"pretrained": folder, "peft": str(run.adapter_folder("player")), "dtype": "float32"},
        list(TASKS),
        task_manager=TaskManager(include_path=tmp_path, include_defaults=False),
        device="cpu",
        limit=8,
        bootstrap_iters=0,
        apply_chat_template=chat,
    )
    ours = {key[2].removeprefix("lm-eval."): row for key, row in hook_rows(run).items() if key[0] == "round"}
    assert {"pick.acc", "write.exact_match", "read.bits_per_byte", "last.perplexity"} <= ours.keys()
    for name, row in ours.items():
        task, metric = name.split(".")
        assert row["mean"] == pytest.approx(theirs["results"][task][f"{metric},none"], rel=1e-3), name
    assert last_values(run, "lm-eval.pick.acc") == [sample["acc"] for sample in theirs["samples"]["pick"]]
    assert (ours["pick.acc"]["lower_is_better"], ours["last.perplexity"]["lower_is_better"]) == (False, True)


@pytest.mark.slow
def test_reasoning_gym_pays_right_answers_to_its_test_questions(tmp_path, monkeypatch):
    pytest.importorskip("reasoning_gym")
    from selfplay.data.rows import load_rows

    rows = load_rows("reasoning-gym:chain_sum").held_out("test", 6)
    known, generate = {row["question"]: row["answer"] for row in rows[:3]}, selfplay.LivePolicy.generate

    def half_right(policy, chats, max_tokens):
        assert len(generate(policy, chats, max_tokens)) == 6
        return [f"Final answer: {known[chat[-1]['content']]}" if chat[-1]["content"] in known else "" for chat in chats]

    monkeypatch.setattr(selfplay.LivePolicy, "generate", half_right)
    run = smoke(tmp_path, "env=kuhn", "evaluation.hooks=[{name:reasoning-gym,tasks:chain_sum,limit:6,max_tokens:3}]")
    assert last_values(run, "reasoning-gym.chain_sum") == [1, 1, 1, 0, 0, 0]
