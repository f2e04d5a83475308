"""Chats and prompts with tool use, in the forms in which people have them."""

import json

import pandas
import pytest
from conversations import converse, shown_to, task, write_code, write_rows
from helpers import load, smoke
from hypothesis import given
from hypothesis import strategies as st

from selfplay import SelfplayError, Text, ToolCall, Tools, Utterance, make_game
from selfplay.config.sections import SamplingConfig
from selfplay.data.chats import read_chats
from selfplay.data.prompting.turns import tool_chat
from selfplay.learn.demonstrations import chat_teacher, demonstrations
from selfplay.lm.player import ModelPlayer
from selfplay.runs.migrations import upgrade_config


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def function(name, required=(), **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    return {"name": name, "parameters": {"type": "object", "properties": properties, "required": list(required)}}


def calling(*calls):
    return Utterance("", tuple(ToolCall(*call) for call in calls)).message


ADD, CALL = function("add", x="integer"), {"name": "add", "arguments": {"x": 2}}
WRAPPED = [{"type": "function", "function": ADD}]
ASKED, ANSWER = say("user", "Add."), say("assistant", "It is 4.")
NATIVE = [ASKED, calling(("add", {"x": 2})), say("tool", "4", name="add"), ANSWER]
AS_TEXT = CALL | {"arguments": '{"x": 2}'}
USES = {
    "native": NATIVE[1:3],
    "openai": [
        say("assistant", None, tool_calls=[{"id": "a", "function": AS_TEXT}]),
        say("tool", "4", tool_call_id="a"),
    ],
    "encoded twice": [say("assistant", "", tool_calls=[CALL | {"arguments": json.dumps('{"x": 2}')}]), say("tool", 4)],
    "older": [say("assistant", None, function_call=AS_TEXT), say("function", "4", name="add")],
    "sharegpt": [{"from": "function_call", "value": json.dumps(CALL)}, {"from": "observation", "value": "4"}],
    "anthropic": [
        say("assistant", [{"type": "tool_use", "id": "a", "name": "add", "input": {"x": 2}}]),
        say("user", [{"type": "tool_result", "tool_use_id": "a", "content": "4"}]),
    ],
    "parts": [
        say("assistant", [{"type": "reasoning", "value": "Hm."}, {"type": "tool_call", "value": json.dumps(CALL)}]),
        say("tool", [{"type": "text", "value": "4"}]),
    ],
}
HERMES = [
    say("assistant", f"<tool_call>\n{json.dumps(CALL)}\n</tool_call>"),
    say("tool", "<tool_response>\n4\n</tool_response>"),
]
GAMES_TOOL = 'def add(x: int):\n    """Add up.\n\n    Args:\n        x: A number.\n    """\n    return x + 2'


def taught(path):
    chats = read_chats(path)
    distinct = {repr(chat): chat for chat in [*chats.train, *chats.validation]}.values()
    return sorted(((messages, tools and json.loads(tools)) for messages, tools in distinct), key=lambda c: len(c[0]))


@pytest.mark.parametrize("tools", [{"tools": WRAPPED}, {"tools": json.dumps([ADD])}, {"functions": [ADD]}])
@pytest.mark.parametrize("use", [*USES.values(), HERMES], ids=[*USES, "hermes"])
def test_every_form_of_tool_use_gives_the_same_chat(use, tools, tmp_path):
    path = write_rows(tmp_path, [{"messages": [ASKED, *use, ANSWER], **tools}])
    assert taught(path) == [(NATIVE[:2], WRAPPED), (NATIVE, WRAPPED)]


def test_a_table_adds_no_arguments_and_no_parameters(tmp_path):
    tools = [function("add", x="integer"), function("scale", ["unit"], x="number", unit="string", by="object")]
    calls = [
        ("add", {"x": 2}),
        ("scale", {"x": 0.5, "unit": None, "by": {"a": "up"}}),
        ("scale", {"unit": "m", "by": {"b": "down"}}),
    ]
    rows = [{"messages": [ASKED, calling(call)], "tools": tools} for call in calls]
    pandas.DataFrame(rows).to_parquet(tmp_path / "chats.parquet")
    pandas.read_parquet(tmp_path / "chats.parquet").to_csv(tmp_path / "chats.csv")
    for path in (write_rows(tmp_path, rows), tmp_path / "chats.parquet", tmp_path / "chats.csv"):
        chats = taught(path)
        read = [messages[1]["tool_calls"][0]["function"].values() for messages, _ in chats]
        assert sorted(json.dumps(list(call), sort_keys=True) for call in read) == sorted(
            json.dumps(call, sort_keys=True) for call in calls
        )
        assert all([schema["function"] for schema in schemas] == tools for _, schemas in chats)


@given(
    st.permutations(range(4)), st.dictionaries(st.text('aé"<'), st.none() | st.integers() | st.text('aé"<'), max_size=3)
)
def test_results_follow_their_calls_in_whatever_order_they_came(order, arguments):
    calls = [{"id": n, "function": {"name": f"f{n % 2}", "arguments": json.dumps(arguments)}} for n in range(4)]
    chat = [ASKED, say("assistant", None, tool_calls=calls), *(say("tool", str(n), tool_call_id=n) for n in order)]
    assert tool_chat(chat, "a row")[1:] == [
        calling(*((f"f{n % 2}", arguments) for n in range(4))),
        *(say("tool", str(n), name=f"f{n % 2}") for n in range(4)),
    ]


def test_a_result_without_a_call_is_told_as_the_users(tmp_path):
    path = write_rows(tmp_path, [{"messages": [ASKED, say("gpt", "Action: add"), say("observation", "4"), ANSWER]}])
    assert taught(path)[-1][0][2] == say("user", "<tool_response>\n4\n</tool_response>")


def test_what_is_no_tool_or_no_arguments_is_named(tmp_path, caplog):
    broken = {"messages": [ASKED, say("assistant", None, tool_calls=[CALL | {"arguments": '{"x": '}])]}
    assert taught(write_rows(tmp_path, [broken, {"messages": [ASKED, ANSWER], "tools": "abacus"}])) == [
        ([ASKED, ANSWER], None)
    ]
    assert "line 1: message 2 calls add with arguments that are no JSON object" in caplog.text
    assert "tools (which is no list of functions)" in caplog.text
    with pytest.raises(SelfplayError, match=r"no JSON object \(1 of 1 chats"):
        read_chats(write_rows(tmp_path, [broken]))


def test_chats_with_tools_are_split_as_earlier_releases_split_them(tmp_path):
    rows = [{"messages": [say("user", str(n)), *USES["openai"], ANSWER], "tools": [ADD]} for n in range(30)]
    held_out = [
        (messages[0]["content"], len(messages) == 4) for messages, _ in read_chats(write_rows(tmp_path, rows))[1]
    ]
    assert held_out == [("5", True), ("17", True), ("19", False), ("24", True), ("25", True), ("28", True)]


@pytest.mark.parametrize("own_tools", [True, False])
def test_the_warm_start_learns_each_turn_as_the_template_writes_it_and_no_result(own_tools, tmp_path):
    game, chat = make_game("task", tools=write_code(tmp_path, GAMES_TOOL, "add")), load().chat
    chats = read_chats(write_rows(tmp_path, [{"messages": NATIVE, "tools": [ADD] if own_tools else None}]))
    schemas = WRAPPED if own_tools else json.loads(game.tools_of("assistant"))
    assert ("Add up." in str(schemas)) != own_tools
    teach = chat_teacher(chats, game, {"assistant"})
    player = ModelPlayer("any", chat, None, None, SamplingConfig())
    examples = demonstrations([*teach("train", 0, 9), *teach("validation", 0, 9)], player)
    assert {form for form, _ in examples} == {Tools.of(schemas, Text())}
    for length, (_, trace) in zip((2, 4), sorted(examples, key=lambda e: len(e.trace.prompt)), strict=True):
        template = chat.template.standalone(False)
        written = chat.tokenizer.apply_chat_template(NATIVE[:length], schemas, chat_template=template, tokenize=False)
        assert chat.decode(trace.prompt + trace.reply) == written.rstrip("\n")
        assert trace.prompt == chat.prompt(NATIVE[: length - 1], tools=json.dumps(schemas))
        assert len(trace.sampled) == len(trace.reply)


@pytest.mark.slow
def test_a_run_imitates_chats_whose_tools_are_missing_or_no_json_schema(tmp_path, caplog):
    listed = [[ADD], None, [{"name": "add", "parameters": {"type": "dict", "properties": {"x": {"type": "int"}}}}]]
    for split in ("train", "validation"):
        chats = [{"messages": [say("user", split), *NATIVE[1:]], "tools": tools} for tools in listed]
        (tmp_path / f"{split}.jsonl").write_text("\n".join(map(json.dumps, chats)))
    own = (
        "env=task",
        f"warm_start.data={tmp_path}",
        "warm_start.max_steps=2",
        "warm_start.check_matches=6",
        "rounds=0",
    )
    (checked,) = [row for row in smoke(tmp_path / "run", *own).metrics if "validation_loss" in row][-1:]
    assert checked["validation_loss"] > 0 and "call tools that they do not list" in caplog.text


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_tasks_prompt_keeps_its_calls_and_results(use, tmp_path):
    rows = [{"messages": [say("user", f"Add {n}."), *use, say("assistant", "4")]} for n in range(20)]
    (episode,) = converse(task(tmp_path, rows=rows, reword=[["Add", "Sum"]]), assistant="4")
    ((asked, *rest),) = shown_to(episode, "assistant")
    assert rest == NATIVE[1:3] and episode.returns[0] == 1
    assert asked["content"].startswith("Sum") and "\n\n" in asked["content"]  # the grader's instruction


def test_a_declared_games_prompt_keeps_them_too(tmp_path):
    rows = [{"chat": [say("user", f"Add {n}."), *USES["openai"]]} for n in range(20)]
    declared = {"roles": {"helper": {}}, "turns": [{"role": "helper", "prompt": "{{ row.chat }}"}]}
    reward = write_code(tmp_path, "def score(completions, **_):\n    return [0.0] * len(completions)")
    game = make_game("conversation", data=write_rows(tmp_path, rows), reward=reward, **declared)
    assert shown_to(converse(game, helper="4")[0], "helper")[0][1:] == NATIVE[1:3]


def test_a_prompt_that_ends_with_a_call_is_refused(tmp_path):
    with pytest.raises(SelfplayError, match=r"end with a call that has no result.*warm_start.data"):
        task(tmp_path, rows=[{"messages": NATIVE[:2]}])


def test_a_stored_run_that_set_rows_with_calls_aside_keeps_its_split(tmp_path):
    plain = [{"messages": [say("user", f"Add {n}."), ANSWER]} for n in range(30)]
    mixed = plain + [{"messages": [say("user", f"Sum {n}."), *NATIVE[1:]]} for n in range(10)]
    upgrade_config(stored := {"env": {"name": "task"}})
    before, continued = (
        task(tmp_path, rows=plain),
        task(tmp_path, rows=mixed, tool_history=stored["env"]["tool_history"]),
    )
    assert (continued.setting, continued.split_record()) == (before.setting, before.split_record())
    assert (continued.rows_set_aside, task(tmp_path, rows=mixed).rows_set_aside) == (10, 0)
