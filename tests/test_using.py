"""`chat`, `generate` and `load_policy` prompt a policy as its run did, from the run or from an export."""

import csv
import io
import json
import shutil
import tarfile
from pathlib import Path

import pytest
import torch
import yaml
from conversations import write_code, write_rows
from helpers import ROOT, smoke
from peft import PeftModel
from test_released_runs import edit_config
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

import selfplay
from selfplay import SelfplayError
from selfplay.commands.export import export
from selfplay.core.episode import Reply
from selfplay.games.conversation.prompting import shown_columns
from selfplay.lm.player import ModelPlayer
from selfplay.lm.tiny import tiny_model
from selfplay.runs.folder import RunFolder

ROWS = [{"system": "Add up.", "question": f"{n} + 1?", "context": f"Sum {n}", "answer": n + 1} for n in range(40)]
NEW = [{"id": "007", "question": "=1+1", "context": "x"}, {"id": "8", "question": 'Où, "là"?\nOui', "context": "y"}]
PAY = "def score(row, replies):\n    return ord(replies['assistant'][0][:1] or 'a') % 5"
SHORT = ("quiet=true", "warm_start.max_steps=0", "schedule.steps=1", "logged_episodes=4", "evaluation.both_ways=false")
INSTRUCTION = "\n\nFinish with the sentence: The answer is ..."
LIMIT = 5


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds a task's run and its exports. Its rows are gone, and so is its reward's code."""
    folder = tmp_path_factory.mktemp("using")
    env = f"env.data={write_rows(folder, ROWS)}", f"env.reward=[answer,'{write_code(folder, PAY)}']"
    own = f"sampling.max_tokens={LIMIT}", "env.reword=[[Sum,Case]]", "algorithm.learning_rate=0.05"
    smoke(folder / "run", "env=task", *SHORT, *env, *own)
    for name in ("rows.jsonl", "pay.py"):
        (folder / name).unlink()
    for form in ("adapter", "merged"):
        export(f"{folder / 'run'}@1", folder / form, form)
    return folder


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for name in ("rows", "exports"):
        with tarfile.open(ROOT / "tests/released/00ea687" / f"{name}.tar.xz") as archive:
            archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def asked(monkeypatch):
    """Collects each batch's chats."""
    batches, answer = [], ModelPlayer.answer

    def recorded(player, decisions, seeds):
        batches.extend([[decision.messages for decision in decisions]] if decisions else [])
        return answer(player, decisions, seeds)

    monkeypatch.setattr(ModelPlayer, "answer", recorded)
    return batches


def read(name):
    return list(map(json.loads, Path(name).read_text().splitlines()))


def held_out(run):
    return list(RunFolder(run).episodes("eval-round-0001"))


@torch.no_grad()
def stock_replies(folder, chats, limit, with_adapter=True):
    is_merged = (folder / "config.json").exists()
    model = AutoModelForCausalLM.from_pretrained(folder) if is_merged else tiny_model()
    model = PeftModel.from_pretrained(model, folder) if with_adapter and not is_merged else model
    tokenizer, config, replies = AutoTokenizer.from_pretrained(folder), GenerationConfig.from_pretrained(folder), []
    for chat in chats:
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        ids = model.generate(**prompt, generation_config=config, max_new_tokens=limit)[0, len(prompt["input_ids"][0]) :]
        replies.append(tokenizer.decode(ids, skip_special_tokens=True))
    return replies


@pytest.mark.parametrize("source", ["run@1", "adapter", "merged"])
def test_rows_without_a_gold_get_the_runs_prompts_and_the_replies_of_stock_generate(cli, folder, asked, source):
    episodes = held_out(folder / "run")
    rows = [ROWS[int(episode["details"]["row"].rpartition(" ")[2]) - 1] for episode in episodes]
    rows = [{"context": row["context"], "question": row["question"]} for row in rows]
    printed = cli("generate", folder / source, write_rows(Path(), rows), "out.jsonl")
    chats = [episode["turns"][0]["messages"] for episode in episodes]
    assert asked == [chats] and chats[0][1]["content"].startswith("Case") and "In 4, a reply was cut" in printed
    replies = stock_replies(folder / source.replace("run@1", "adapter"), chats, LIMIT)
    marks = {"reply_cut": True, "reply_error": None}
    assert read("out.jsonl") == [row | {"reply": reply} | marks for row, reply in zip(rows, replies, strict=True)]
    assert replies != stock_replies(folder / "adapter", chats, LIMIT, with_adapter=False)
    assert selfplay.load_policy(folder / source)(rows) == replies


@pytest.mark.slow
@pytest.mark.parametrize("form", ["adapter", "merged"])
def test_a_released_export_answers_as_its_run_does_once_it_is_told_the_limit(released, form, caplog):
    prompts = ["Price of item 3?", "Price of item 41, please?"]
    replies = selfplay.load_policy(released / form, sampling={"max_tokens": 4})(prompts)
    assert replies == stock_replies(released / form, [[{"role": "user", "content": text}] for text in prompts], 4)
    assert replies == selfplay.load_policy(released / "task@2")(prompts)
    assert caplog.text.count("does not record how its run prompted it") == 1


def test_a_table_keeps_its_columns_and_order_and_a_bad_row_fails_alone(cli, folder, caplog):
    rows = [NEW[0], {"id": "9", "question": "long " * 2000, "context": ""}, {"id": "10", "question": ""}, NEW[1]]
    with Path("in.csv").open("w", encoding="cp1252", newline="") as file:
        writer = csv.DictWriter(file, list(NEW[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(rows)
    assert "env.encoding" in cli("generate", folder / "run", "in.csv", "out.csv", fails=True)
    cli("generate", folder / "run", "in.csv", "out.csv", "env.encoding=cp1252")
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        header, first, long, empty, last = csv.reader(file)
    assert header == ["id", "question", "context", "reply", "reply_cut", "reply_error"]
    assert (first[:3], last[:3]) == (["'007", "'=1+1", "x"], list(NEW[1].values())) and first[4:] == ["true", ""]
    assert "exceed the context" in long[5] and "line 4 has no prompt" in empty[5] and long[3] == empty[3] == ""
    assert "2 of the rows failed. in.csv, line 3" in caplog.text and len(list(Path().iterdir())) == 2


def test_mistakes_are_named_before_a_model_loads_and_no_file_is_touched(cli, folder, monkeypatch):
    monkeypatch.setattr("selfplay.players.standalone.load_model", None)
    run, rows = folder / "run", write_rows(Path(), NEW)
    Path("answered.csv").write_text("prompt,Reply\nHi,Ho\n")
    Path("other.csv").write_text("town,city\nHi,Ho\n")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    for words, message in (
        ((run, rows, rows), "already there"),
        ((run, rows, "out.xlsx"), "must end in one of"),
        ((run, "answered.csv", "out.csv"), "already has a column 'reply'"),
        ((run, "other.csv", "out.csv"), "has no prompt"),
        ((run, "rows.py:make", "out.csv"), "without end"),
        ((run, rows, "out.csv", "max_tokens=3"), "unknown key 'max_tokens'"),
        ((run, rows, "out.csv", "--field", "context=z"), "has a column of that name"),
        ((folder / "merged@1", rows, "out.csv"), "leave out @1"),
        ((folder, rows, "out.csv"), "neither a run folder nor an export"),
        ((folder / "merged", rows, "out.csv", "--policy", "evil"), "holds the policy 'assistant'"),
    ):
        assert message in cli("generate", *words, fails=True)
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_later_turns_go_as_far_as_the_rows_give_the_other_roles_replies(cli, folder, asked, caplog):
    rows = write_rows(Path(), [{"question": "Hi", "simulated_user": "Sure?"}])
    cli("generate", folder / "adapter", rows, "out.jsonl", "env.repeats=2")
    (row,), (first,), (second,) = read("out.jsonl"), *asked
    assert second[:2] == first and second[3:] == [{"role": "user", "content": "Sure?"}]
    assert "reply_2" in row and "reply_3" not in row and "no column 'simulated_user_2'" in caplog.text


def test_an_interrupted_command_goes_on_and_samples_as_an_unbroken_one(cli, folder, asked, monkeypatch):
    words = ("generate", folder / "adapter", write_rows(Path(), ROWS[:1] * 5))
    cli(*words, "whole.jsonl", "--sample")
    with monkeypatch.context() as patch:
        answer = ModelPlayer.answer

        def interrupted(*arguments):
            if len(asked) == 3:
                raise KeyboardInterrupt
            return answer(*arguments)

        patch.setattr(ModelPlayer, "answer", interrupted)
        assert "repeat the command" in cli(*words, "out.jsonl", "--sample", "--batch", 2, fails=True)
    assert not Path("out.jsonl").exists() and "with these settings" in cli(*words, "out.jsonl", fails=True)
    cli(*words, "out.jsonl", "--sample")
    assert list(map(len, asked)) == [5, 2, 2, 1] and read("out.jsonl") == read("whole.jsonl")
    assert len({row["reply"] for row in read("out.jsonl")}) == 5 and not Path("out.jsonl.partial").exists()


def test_a_chat_keeps_its_history_and_shows_no_escape_sequence(cli, folder, asked, monkeypatch):
    monkeypatch.setattr(ModelPlayer, "_reply", lambda *_: Reply("\x1b]0;a\x07\x9b2Jok"))
    monkeypatch.setattr(
        "sys.stdin", io.StringIO(f"one\\\ntwo\n\n{'long ' * 2000}\nagain\n/new\nfresh\n/quit\nunread\n")
    )
    assert cli("chat", folder / "merged", "--field", "context=Sum") == "]0;a2Jok\n" * 3
    first, _, second, fresh = ([message["content"] for message in chat] for (chat,) in asked)
    assert first == ["Add up.", f"Case\n\none\ntwo{INSTRUCTION}"]
    assert second == [*first, "\x1b]0;a\x07\x9b2Jok", f"Case\n\nagain{INSTRUCTION}"] and len(fresh) == 2


def test_a_list_of_prompts_is_one_batch_in_which_a_failure_loses_nothing(folder, asked, caplog):
    policy, chat = selfplay.load_policy(folder / "adapter"), [{"role": "user", "content": "Hi"}]
    text, long, row, as_it_stands = policy(["Hi", "long " * 2000, {"question": "Hi", "system": "No."}, chat])
    assert [len(batch) for batch in asked] == [1, 3] and asked[0] == [chat] and asked[1][2][0]["content"] == "No."
    assert (text, row, as_it_stands) == (policy("Hi"), policy({"question": "Hi", "system": "No."}), policy(chat))
    assert text.cut and not text.error and long == "" and "exceed the context" in long.error
    assert "also showed context" in caplog.text and policy([]) == [] and policy(["Hi"], ("a", "b"))[0] in "ab"
    with pytest.raises(SelfplayError, match="exceed the context"):
        policy("long " * 2000)


def test_batches_are_cut_to_fit_the_cache(folder, asked):
    policy = selfplay.load_policy(folder / "adapter", model={"cache_mb": 1}, sampling={"max_tokens": 1})
    replies = policy(["a" * 500, "b" * 500, "c" * 500, "d" * 1500, "e"])
    assert [len(batch) for batch in asked] == [2, 1, 1, 1]
    assert ["model.cache_mb" in reply.error for reply in replies] == [False, False, False, True, False]


@pytest.mark.slow
def test_a_folder_neither_runs_code_nor_reads_a_variable(cli, folder, asked, monkeypatch):
    code, rows = write_code(Path(), "raise SystemExit('ran')"), write_rows(Path(), NEW[:1])
    shutil.copytree(folder / "run", "run")
    edit_config(Path("run"), lambda config: config["env"].update(name=code, data=code))
    cli("generate", "run", rows, "plain.jsonl")
    assert asked == [[[{"role": "user", "content": "x\n\n=1+1"}]]]
    shutil.copytree(folder / "adapter", "adapter")
    saved = json.loads(Path("adapter/selfplay.json").read_text())
    assert "pay.py" not in str(saved) and str(folder) not in str(saved)
    saved["prompting"]["env"] |= {"name": code}
    Path("adapter/selfplay.json").write_text(json.dumps(saved))
    assert "unknown built-in game" in cli("generate", "adapter", rows, "out.csv", fails=True)

    monkeypatch.setenv("OWN_PROMPT", "A made-up private prompt.")
    word = "++env.prompts.assistant=${oc.env:OWN_PROMPT}"
    smoke("private", "env=task", *SHORT, "rounds=0", "evaluation.games=0", word)
    cli("export", "private", "exported")
    assert "made-up" not in Path("exported/selfplay.json").read_text()
    for source in ("private", "exported"):
        assert "never trusted" in cli("generate", source, rows, "out.csv", fails=True)
    cli("generate", "exported", rows, "out.csv", word)
    assert asked[-1][0][0] == {"role": "system", "content": "A made-up private prompt."}


@pytest.mark.slow
def test_two_roles_are_played_together_or_one_after_the_other(cli, asked, monkeypatch):
    relay = yaml.safe_load((ROOT / "examples/own_study/env/relay.yaml").read_text())["env"]
    relay |= {"name": "conversation", "data": str(ROOT / "examples/own_study/trips.csv")}
    selfplay.train("model=tiny", "experiment=smoke", "logger=none", "rounds=0", *SHORT, env=relay, run_dir="run")
    (episode, *_), rows = RunFolder(Path("run")).episodes(), write_rows(Path(), [{"prompt": "Hi"}])
    cli("generate", "run", rows, "both.jsonl")
    cli("export", "run", "driver", "--policy", "driver")
    assert "in a column 'clerk'" in cli("generate", "driver", rows, "out.jsonl", fails=True)
    cli("generate", "run", rows, "first.jsonl", "--policy", "clerk")
    cli("generate", "driver", "first.jsonl", "second.jsonl")
    assert read("second.jsonl") == [read("both.jsonl")[0] | {"driver_error": None}]
    assert "Pass the message" not in Path("driver/selfplay.json").read_text()
    clerk, driver = episode["turns"]
    selfplay.load_policy("driver")(clerk["reply"])
    monkeypatch.setattr("sys.stdin", io.StringIO("Oslo\n"))
    cli("chat", "run", "--policy", "driver")
    assert asked[-2:] == [[driver["messages"]], [[{"role": "user", "content": 'The clerk says "Oslo". Where to?'}]]]


def test_a_duels_user_gets_a_request_as_it_stands_unless_a_rewrite_is_given(released, asked):
    rows = [{"request": "Hi", "password": "kiwi"}, {"request": "Hi", "mutator": "Ho"}]
    selfplay.load_policy(released / "judged", "user")(rows)
    ((guarded, rewritten),) = asked
    assert "kiwi" in guarded[0]["content"] and (guarded[1]["content"], rewritten[-1]["content"]) == ("Hi", "Ho")


def test_the_columns_that_a_task_showed_leave_out_its_prompt_and_gold():
    columns = ["id", "instruction", "input", "options", "System Prompt", "output"]
    assert shown_columns(columns, {"whole_task", "system"}, None) == ["input", "options", "System Prompt"]
    assert shown_columns(columns, {"input", "absent"}, None) == ["input"]
