"""Chats for the warm start, in the forms in which people have them."""

import json
import tracemalloc
from random import Random

import pandas
import pytest

from selfplay import SelfplayError
from selfplay.data.chats import read_chats


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def taught(tmp_path, *rows):
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return distinct(read_chats(tmp_path / "chats.jsonl"))


def distinct(chats):
    return sorted({repr(chat): chat for chat, _ in [*chats.train, *chats.validation]}.values(), key=len)


PLAIN = [say("system", "Be brief."), say("user", "Add.\n\n2 and 2"), say("assistant", "4")]
ASKED = PLAIN[1]["content"]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": PLAIN},
        PLAIN,
        {"messages": json.dumps(PLAIN)},
        {
            "Messages": [
                say("developer", "Be brief."),
                say("USER", [{"type": "text", "text": ASKED}]),
                say("Assistant", 4),
            ]
        },
        {"system": "Be brief.", "conversations": [{"from": "human", "value": ASKED}, {"from": "gpt", "value": "4"}]},
        {"system": "Be brief.", "instruction": "Add.", "input": "2 and 2", "output": "4"},
        {"system": "Be brief.", "prompt": ASKED, "completion": "4"},
        {"prompt": PLAIN[:2], "completion": PLAIN[2:]},
        {"prompt": PLAIN[:2], "chosen": PLAIN, "rejected": [say("assistant", "5")]},
    ],
)
def test_every_form_gives_the_same_chat(row, tmp_path):
    assert taught(tmp_path, row, row) == [PLAIN]


def test_tables_keep_their_text_and_a_test_split_is_not_learnt(tmp_path):
    (tmp_path / "train.csv").write_text("instruction,input,output\nPrice?,,0.10\n")
    pandas.DataFrame([{"messages": PLAIN}]).to_parquet(tmp_path / "validation.parquet")
    (tmp_path / "test.csv").write_text("prompt,completion\nHeld,out\n")
    train, validation = ([chat.messages for chat in split] for split in read_chats(tmp_path)[:2])
    assert (train, validation) == ([[say("user", "Price?"), say("assistant", "0.10")]], [PLAIN])


def test_a_reply_that_is_empty_or_has_weight_zero_is_only_context(tmp_path):
    chat = [say("user", "?"), say("assistant", "5"), say("user", "No."), say("assistant", ""), *PLAIN[1:]]
    assert taught(tmp_path, {"messages": [chat[0], chat[1] | {"weight": 0}, *chat[2:]]}) == [chat]
    assert taught(tmp_path, {"prompt": chat[:-1], "completion": "4"}) == [chat]
    assert len(taught(tmp_path, {"instruction": "Again.", "output": "4", "history": [["Add.", "4"]]})) == 2


def test_a_field_that_is_not_shown_is_named(tmp_path, caplog):
    taught(tmp_path, {"context": "Sums.", "messages": [PLAIN[1], say("assistant", "4", reasoning_content="Hm.")]})
    assert "context, reasoning_content" in caplog.text


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (say("assistant", "4", weight=0.5), "line 1: message 2 has the weight 0.5"),
        (say("assistant", "4", weight="0"), "no reply to learn"),
        (say("assistant", [{"type": "image_url", "image_url": {}}]), "message 2 has a part of the type 'image_url'"),
        (say("assistant", None, tool_calls=[{}]), "message 2 has a tool call without a name"),
        (say("assistant", None, tool_calls=[{"name": ""}]), "message 2 has a tool call without a name"),
    ],
)
def test_what_cannot_be_imitated_is_refused(last, message, tmp_path):
    with pytest.raises(SelfplayError, match=message):
        taught(tmp_path, {"messages": [PLAIN[1], last]})


def test_an_empty_prompt_is_named(tmp_path):
    with pytest.raises(SelfplayError, match="line 2: 'prompt' is empty"):
        taught(tmp_path, {"prompt": "2 and 2", "completion": "4"}, {"prompt": "", "completion": "4"})


def test_a_long_chat_is_held_once(tmp_path):
    chat = [say(("user", "assistant")[number % 2], f"Message {number}") for number in range(10_000)]
    (tmp_path / "long.jsonl").write_text(json.dumps({"messages": chat}))
    tracemalloc.start()
    chats = read_chats(tmp_path / "long.jsonl")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 2**20  # a list for each reply would take 200 MiB
    assert len(chats.train) + len(chats.validation) == 5000
    assert all(drawn == chat[: len(drawn)] and len(drawn) % 2 == 0 for drawn, _ in Random(0).sample(chats.train, 5))
