"""Tools in whole runs and in the commands, on the tiny model."""

import csv
import io
import json
import sys

import pytest
from conversations import write_rows
from environments import CALLING, MADE, TARGETS, calls, counts_up, in_turn, named
from helpers import assert_same_run, load, smoke, trainer_for
from stand_ins import serving
from vllm_stand_in import Vllm

import selfplay
from selfplay import SelfplayError, ToolCall, Tools
from selfplay.commands import chat, generate
from selfplay.commands.check import run_check
from selfplay.commands.compose.composition import compose_config
from selfplay.commands.export import export
from selfplay.commands.play import run_play
from selfplay.config.sections import SamplingConfig
from selfplay.core.episode import Reply
from selfplay.learn.algorithms import BUILT_IN
from selfplay.lm.player import ModelPlayer
from selfplay.players.footprint import tokens_per_match

EXAMPLE = '{"tool_calls": [{"name": "add", "arguments": {"amount": {{ row.target }} }}]}'
TOOLS, LOTTERY = (f"env.tools={named(name)}" for name in ("Closeness", "Lottery"))


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return "env=task", f"env.data={write_rows(tmp_path_factory.mktemp('rows'), TARGETS)}"


@pytest.fixture(scope="module")
def run(rows, tmp_path_factory):
    return smoke(tmp_path_factory.mktemp("tools") / "run", *rows, TOOLS, *CALLING[1:], "sampling.max_tokens=2")


@pytest.fixture
def scripted(monkeypatch):
    """The model counts up and says so. The forms that it was given are collected."""
    forms, says = [], in_turn(counts_up, "Counted.", calls(look={}), "Looked.")

    def answer(player, decisions, seeds):
        forms.extend(decision.form for decision in decisions)
        return [Reply(says(decision)) for decision in decisions]

    monkeypatch.setattr(ModelPlayer, "answer", answer)
    return forms


def assert_learned_from_calls(steps):
    assert steps and all(step["game/tool_calls"] > 0 and step["grad_norm"] > 0 for step in steps)


def steps_of(run):
    return [row for row in run.metrics if row["kind"] == "train" and row["stage"] == "round"]


@pytest.mark.slow
def test_a_continued_run_equals_an_unbroken_one(tmp_path):
    chosen = "env=task", LOTTERY, *CALLING
    smoke(tmp_path / "parts", *chosen)
    parts, whole = (smoke(tmp_path / name, *chosen, "rounds=2") for name in ("parts", "whole"))
    assert_same_run(parts, whole)
    assert_learned_from_calls(steps_of(whole))
    assert all(step["logprob_gap"] < 1e-4 for step in steps_of(whole))


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(BUILT_IN.keys() - {"lookahead"}))
def test_every_algorithm_that_needs_no_copy_takes_a_step(name, rows, model_folder):
    teacher = {
        "dagger": ["algorithm.teacher=random"],
        "distill": [f"algorithm.teacher=hf:{model_folder(num_hidden_layers=1)}"],
    }
    trainer = trainer_for(*rows, LOTTERY, *CALLING, f"algo={name}", *teacher.get(name, ()))
    (step,) = trainer.step(trainer.experiment.phases[0], seed=0)[1].values()
    assert_learned_from_calls([step])


@pytest.mark.slow
def test_batched_rows_and_vllm_train_on_calls(rows, model_folder, tmp_path):
    assert_learned_from_calls(steps_of(smoke(tmp_path / "rows", *rows, LOTTERY, *CALLING, "model.attention=rows")))
    with serving(Vllm(folder := model_folder()).answer) as url:
        served = f"model.name={folder}", "sampler=vllm", f"sampler.urls=[{url}]", "schedule.groups=1"
        assert_learned_from_calls(steps_of(smoke(tmp_path / "vllm", *rows, LOTTERY, *CALLING, *served)))


@pytest.mark.parametrize(
    ("word", "problem"),
    [
        ("algo=lookahead", "cannot be copied, since calls of tools have effects"),
        ("algo=dagger", "algorithm.teacher, since the bot 'script' has no example with calls"),
        *((f"model={name}", "cannot call tools") for name in ("lookup", "mlp", "tabular")),
    ],
)
def test_what_cannot_work_with_tools_is_refused(word, problem, rows):
    with pytest.raises(SelfplayError, match=problem):
        trainer_for(*rows, TOOLS, word)


def test_only_matches_that_count_make_instances(rows):
    MADE.clear()
    game = selfplay.make_game("task", data=rows[1].partition("=")[2], tools=named("Counter"))
    assert tokens_per_match(game, load(), SamplingConfig()) > 0 and not MADE


def check(capsys, *words):
    run_check(compose_config("check", [*words, "matches=3", "cheats.matches=8", "cheats.search=0", "env.max_calls=2"]))
    return capsys.readouterr().out


@pytest.mark.slow
def test_check_calls_the_tools_and_hunts_for_idleness(rows, capsys):
    turns = f"env.turns=[{{role:assistant,prompt:'{{{{ row.prompt }}}}',examples:['{EXAMPLE}']}}]"
    sound = check(capsys, *rows, f"env.tools={named('Counter')}", turns)
    assert "look: 3 calls, of which 0 failed" in sound and "{'count': " in sound and "the bot 'script' 1.000" in sound
    assert "without any call earns 0.000" in sound and "Possible cheat" not in sound and "second time" not in sound
    lazy = check(capsys, *rows, f"env.tools=[{','.join(named('now', 'Harmless'))}]")
    assert "Possible cheat: answering at once without any call ('Done.') earns 1.000" in lazy and "second time" in lazy


def test_a_person_calls_tools_at_the_terminal(rows, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO('add {"amount": x}\nadd {"amount": 3}\nlook\nlook, I am done\n'))
    run_play(compose_config("play", [*rows, TOOLS]))
    out = capsys.readouterr().out
    assert out.count("add(amount: integer): Add to the count.") == out.count("no legal reply") == 1
    assert "add: 3" in out and "look: {'count': 3}" in out and "Your reward: 0.429" in out


@pytest.mark.slow
def test_a_run_or_its_export_never_runs_tools_that_the_command_does_not_name(run, tmp_path):
    export(str(run.path), tmp_path / "export", "adapter")
    MADE.clear()
    for source in map(str, (run.path, tmp_path / "export")):
        uses = [lambda: chat.main([source]), lambda: selfplay.load_policy(source)({"target": 1})]  # noqa: B023
        for use in (*uses, lambda: selfplay.load_policy(source)([{"role": "user", "content": "Hi"}])):  # noqa: B023
            with pytest.raises(SelfplayError, match=f"never trusted(.|\n)*{TOOLS}"):
                use()
    with pytest.raises(SelfplayError, match="never trusted"):
        selfplay.evaluate(f"from_run={run.path}", f"run_dir={tmp_path / 'again'}")
    assert not MADE


@pytest.mark.slow
def test_chat_and_generate_run_the_tools(run, scripted, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("Go.\nAnd?\n"))
    chat.main([str(run.path), f"++{TOOLS}", "--field", "target=4"])
    out, notes = capsys.readouterr()
    assert out == "Counted.\nLooked.\n"
    assert '[call] add {"amount":4}' in notes and "[result of look] {'count': 4}" in notes
    generate.main([str(run.path), write_rows(tmp_path, TARGETS[:2]), str(tmp_path / "out.csv"), TOOLS])
    written = list(csv.DictReader((tmp_path / "out.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [(row["reply"], json.loads(row["reply_calls"])[-1]["content"]) for row in written] == [
        ("Counted.", "1"),
        ("Counted.", "2"),
    ]
    assert {tuple(form.parameters) for form in scripted} == {("add", "look")}


@pytest.mark.slow
def test_a_loaded_policy_runs_tools_for_a_row_and_hands_calls_back_for_a_chat(run, scripted):
    policy = selfplay.load_policy(str(run.path), env={"tools": named("Closeness")})
    for_row, for_chat = policy([{"prompt": "Go.", "target": 2}, [{"role": "user", "content": "Count to 5."}]])
    assert for_row == "Counted." and [message["content"] for message in for_row.messages] == ["", "2", "Counted."]
    assert (for_chat, for_chat.calls) == ("", (ToolCall("add", {"amount": 5}),))
    assert all(isinstance(form, Tools) for form in scripted)
