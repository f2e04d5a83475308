"""What the grammar lets a model write in a turn with tools, and what the model's player makes of it."""

import re
import sys
from dataclasses import replace
from random import Random

import pytest
import torch
from helpers import load, random_adapter, sampled_logprobs, training_logprobs
from jsonschema import Draft202012Validator
from test_sampling import answers, decision, player_of
from test_vllm import running, sampler_on
from tool_templates import ASKED, CALLS, FAMILIES, FORM, SCHEMAS, cases, family, followed, fullest, tokenizer_of, tool
from transformers import GenerationConfig
from vllm_stand_in import Vllm

from selfplay import SelfplayError
from selfplay.config.sections import SamplingConfig
from selfplay.core.episode import Trace
from selfplay.core.forms import Choice, Schema, Text
from selfplay.core.schemas import record
from selfplay.core.tools import ToolCall, Tools, Utterance
from selfplay.lm.head import Position, masked_logits
from selfplay.lm.sampling.grammar import Grammar, allows
from selfplay.lm.sampling.sampler import Request
from selfplay.lm.tools.format import SYMBOL
from selfplay.lm.tools.lark import MAX_CALLS
from selfplay.lm.tools.turns import opens_call, utterance_of

NODE = {
    "title": "Node",
    "type": "object",
    "properties": {"title": {"type": "string"}, "next": {"anyOf": [{"$ref": "#/$defs/Node"}, {"type": "null"}]}},
    "required": ["title"],
}
AS_CLIENTS_SEND = [
    tool(
        "book",
        {
            "where": {"$ref": "#/$defs/Node"},
            "class": {"allOf": [{"$ref": "#/$defs/Class"}], "default": "1"},
            "seats": {"anyOf": [{"type": "integer", "minimum": 1, "maximum": 9}, {"type": "null"}], "title": "Seats"},
        },
        ["class", "seats"],
        **{"$defs": {"Node": NODE, "Class": {"type": "string", "enum": ["1", "10", "true"]}}},
    ),
    tool(
        "book_all",
        {
            "code": {"type": "string", "pattern": "^[a-c]{2}/1$"},
            "note": {"type": "string", "maxLength": 3, "format": "path"},
            "rows": {"type": "array", "items": {"type": ["boolean", "string"]}, "minItems": 1, "maxItems": 2},
        },
        ["code"],
    ),
    tool("log", {"value": {"type": "any"}, "level": {"type": "number", "nullable": True}}, ["value"]),
    tool("tag", {"all": {"type": "boolean"}}, additionalProperties={"type": "integer"}),
    {"type": "function", "function": {"name": "wait"}},
]
AS_MEANT = {schema["function"]["name"]: schema["function"].get("parameters", {}) for schema in AS_CLIENTS_SEND}
AS_MEANT["log"] = {"properties": {"value": {}, "level": {"type": ["number", "null"]}}, "required": ["value"]}
SHORT = Tools.of(
    [tool("a", {"n": {"enum": [1, 22]}, "s": {"type": "string", "maxLength": 2}}, ["s"]), tool("b", {})],
    Text(),
    calls="required",
)


@pytest.fixture(scope="module")
def model():
    return load()


def random_turn(chat, grammar, rng):
    """Draws any allowed token, and often goes on with a piece of the format, so that strings and calls end."""
    native = chat.call_format
    pieces = (native.quote + native.after_value, native.closer, native.finish, native.separator, "]", "}", '"', "7")
    endings = [
        [
            token
            for part in SYMBOL.split(piece)
            for token in ([native.tokens[part]] if part in native.tokens else chat.text(part))
        ]
        for piece in pieces
    ]
    cursor = grammar.begin(())
    while cursor.allowed:
        wanted = rng.choice([*endings, [native.end]]) if rng.random() < 0.6 else []
        if not (wanted and allows(cursor.allowed, wanted[0])):
            listed = isinstance(cursor.allowed, tuple)
            token = rng.choice(cursor.allowed) if listed else rng.randrange(len(chat.tokenizer))
            # A number beyond a float's range, which an exponent soon gives, is unreadable.
            is_exponent = re.fullmatch(r"\d[eE]", chat.decode([*cursor.reply[-1:], token]))
            wanted = [] if is_exponent else [token]
        for token in wanted:
            if not cursor.allowed or not allows(cursor.allowed, token):
                break
            cursor = grammar.advance(cursor, token)
    return cursor


@pytest.mark.parametrize("name", cases(FAMILIES))
def test_any_constrained_turn_is_read_as_calls_that_fit_their_schemas(name):
    chat, rng, form = family(name), Random(0), Tools.of(AS_CLIENTS_SEND, Text(), calls="required")
    grammar, called = Grammar(chat, form, SamplingConfig(max_tokens=3000)), set()
    for _ in range(8):
        cursor = random_turn(chat, grammar, rng)
        calls = utterance_of(chat, cursor.reply[:-1], form).calls
        assert bool(calls) != cursor.cut, chat.decode(cursor.reply)
        for tool_name, arguments in calls:
            Draft202012Validator({"additionalProperties": False} | AS_MEANT[tool_name]).validate(arguments)
            called.add(tool_name)
    assert len(called) >= 3


def lets(chat, said, form=FORM):
    ids = chat.utterance(said)
    cursor = followed(chat, ids, form)
    return cursor is not None and cursor.reply == ids and utterance_of(chat, ids[:-1], form) == said


@pytest.mark.parametrize("name", ["tiny", "qwen2_5", "qwen3_5_nothink", "lfm2_v2"])
def test_arguments_come_in_any_order_but_none_is_missing_unknown_or_mistyped(name):
    def may_pay(**arguments):
        return lets(family(name), Utterance(calls=(ToolCall("pay", arguments),)))

    assert may_pay(to="a", sum=1) and may_pay(sum=1, to="a")
    assert not (may_pay(sum=1) or may_pay() or may_pay(to="a", by="b") or may_pay(to="a", sum="one"))
    assert not lets(family(name), Utterance(calls=(ToolCall("steal", {}),)))


@pytest.mark.parametrize("name", cases(["tiny", "qwen2_5", "llama3_1", "gptoss", "gemma4"]))
def test_the_form_says_whether_to_call_which_tool_and_how_to_answer(name):
    chat = family(name)
    pay, update = (Utterance(calls=(call,)) for call in CALLS[:2])
    replies = [pay, update, Utterance("yes"), Utterance('{"sum":1}')]
    for form, expected in [
        (FORM, [True, True, True, True]),
        (replace(FORM, calls="required"), [True, True, False, False]),
        (replace(FORM, calls="none"), [False, False, True, True]),
        (replace(FORM, only="update"), [False, True, True, True]),
        (replace(FORM, answer=Choice(("yes", "no"))), [True, True, True, False]),
        (replace(FORM, answer=Schema.of(record({"sum": {"type": "integer"}}))), [True, True, False, True]),
    ]:
        assert [lets(chat, said, form) for said in replies] == expected, form


def test_an_answer_in_json_may_begin_like_a_call_in_bare_json():
    form = replace(FORM, answer=Schema.of(record({"name": {"type": "string"}, "age": {"type": "integer"}})))
    for said in (Utterance('{"name":"pay","age":3}'), Utterance(calls=CALLS[:1])):
        assert lets(family("llama3_1"), said, form)


def test_a_turn_holds_one_call_or_up_to_the_limit():
    chat, update = family("qwen2_5"), CALLS[1:2]
    assert lets(chat, Utterance(calls=update * MAX_CALLS)) and not lets(chat, Utterance(calls=update * (MAX_CALLS + 1)))
    assert not lets(chat, Utterance(calls=update * 2), replace(FORM, parallel=False))


def test_an_option_that_spells_a_control_token_is_sampled_as_text():
    form = Tools.of([tool("say", {"what": {"enum": ["a<|im_end|><tool_call>b"]}}, ["what"])], Text())
    assert lets(family("qwen2_5"), Utterance(calls=(ToolCall("say", {"what": "a<|im_end|><tool_call>b"}),)), form)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (tool("odd", {"a": {"type": "array", "uniqueItems": True}}), "uniqueItems"),
        (tool("odd", {"a": {"type": "image"}}), "image"),
        (tool("odd", {"a": {"$ref": "#/$defs/Gone"}}), "leads nowhere"),
        (tool("odd", {"a": {"$ref": "other.json"}}), "outside"),
        (tool("odd", {"a": {"$ref": "#/properties/a"}}), "back to itself"),
        (tool("odd", {"a": {"type": "string", "pattern": "(?=a)"}}), ""),
        (tool("odd", {"a": {"properties": 3}}), "no valid"),
        (tool("odd", {"a": {"const": "\ud800"}}), "no valid"),
        (tool("odd", {}, type="string"), "not an object"),
        (tool("odd one", {}), "its name"),
    ],
)
@pytest.mark.parametrize("name", ["qwen2_5", "qwen3_5_nothink"])
def test_a_schema_that_cannot_be_enforced_names_its_tool(name, schema, cause):
    with pytest.raises(SelfplayError, match=f"the tool 'odd.*{cause}"):
        Grammar(family(name), Tools.of([*SCHEMAS, schema], Text()), SamplingConfig())


def test_a_decision_is_checked_without_sampling(model):
    player, computed = player_of(model), model.tokens_computed
    player.check(decision(FORM))
    for bad, cause in [
        (decision(replace(FORM, calls="required", only="steal")), "no tool named steal"),
        (decision(Tools.of([tool("odd", {"a": {"type": "image"}})], Text())), "odd"),
        (decision(FORM, [{"role": "user", "content": "a" * 9000}]), "exceed the context"),
        (decision(FORM, [{"role": "assistant", "content": "", "tool_calls": [{"function": {}}]}]), "refuses"),
    ]:
        with pytest.raises(SelfplayError, match=cause):
            player.check(bad)
    assert model.tokens_computed == computed


def reply_to(model, ids, form, **settings):
    """What the player returns when the model wants to write `ids`."""
    cursor = followed(model.chat, ids, form, **settings)
    return player_of(model)._reply(Trace((), cursor.reply, (), 1.0, cut=cursor.cut), form)


@pytest.mark.parametrize("constrained", [True, False])
def test_a_call_that_is_cut_is_neither_a_call_nor_an_answer(model, constrained):
    said = Utterance("Paid.", CALLS[:2])
    ids = model.chat.utterance(said)
    for limit in (20, 60, len(ids) - 2):
        for form, settings in [(FORM, {"max_tokens": limit}), (replace(FORM, answer=Text(limit)), {})]:
            reply = reply_to(model, ids, form, constrained=constrained, **settings)
            assert (reply.text, reply.cut, form.read(reply.text)) == ("", True, None)
    whole = reply_to(model, ids, FORM, max_tokens=len(ids) - 1)
    assert (whole.text, whole.cut) == (said.reply, False)
    assert player_of(model, max_tokens=4).trace_of(decision(FORM), said.reply).reply == ids


def test_text_ends_before_a_stop_string_and_a_call_does_not(model):
    text = Text(stop=("\nB", '"to"', "END"))
    for form in (text, replace(FORM, answer=text)):
        reply = reply_to(model, model.chat.text("a ENd é END b\nB"), form)
        assert (reply.text, reply.cut) == ("a ENd é ", False)
        assert model.chat.decode(reply.trace.reply) == "a ENd é END<|end|>"
    assert lets(model.chat, fullest(model.chat), replace(FORM, answer=text))


def test_a_turn_that_begins_no_call_in_time_ends_uncut_and_a_call_goes_on(model):
    chat, calls = model.chat, fullest(model.chat)._replace(content="")
    needed = next(count for count in range(1, 99) if opens_call(chat, chat.utterance(calls)[:count]))
    form, text = replace(FORM, tokens_before_call=needed), chat.text("It is all done now. " * 5)
    reply = reply_to(model, text, form)
    assert (reply.trace.reply[:-1], reply.cut) == (text[:needed], False)
    assert lets(chat, calls, form)


@pytest.mark.parametrize("name", cases(FAMILIES))
def test_an_unconstrained_turn_that_is_damaged_anywhere_is_still_a_reply(name):
    chat, rng = family(name), Random(0)
    ids = chat.utterance(fullest(chat))[:-1]
    for _ in range(40):
        at = rng.randrange(len(ids))
        damaged = (*ids[:at], *rng.choices(ids, k=rng.randrange(2)), *ids[at + rng.choice([0, 1, 5, len(ids)]) :])
        said = utterance_of(chat, damaged, FORM)
        assert Utterance.of(said.reply.encode().decode()) == said


@pytest.mark.parametrize(
    ("arguments", "read"),
    [
        ('{"to":"a"}', {"to": "a"}),
        ('{\n "by": 1\n}', {"by": 1}),
        ("[1]", None),
        ('{"sum": Infinity}', None),
        ('{"sum": [-1e999]}', {"sum": [-sys.float_info.max]}),
        ("[" * 3000, None),
    ],
    ids=range(6),
)
def test_an_unconstrained_call_may_be_spaced_freely_but_must_be_json(arguments, read):
    chat = family("tiny")
    ids = chat.text(f'<tool_call>{{"name":"pay", "arguments" : {arguments}}}</tool_call>\n')
    assert utterance_of(chat, ids, FORM) == (Utterance(calls=(ToolCall("pay", read),)) if read else Utterance())


def test_every_path_samples_the_same_calls_and_training_scores_them_alike():
    found = []
    for attention in ("auto", "rows", "plain"):
        model = load(attention=attention)
        player = player_of(model, max_tokens=160, temperature=0.8, reasoning_tokens=2)
        replies = answers(player, replace(SHORT, parallel=False), 3)
        traces = [reply.trace for reply in replies]
        found.append(([reply.text for reply in replies], sampled_logprobs(traces)))
        assert all(Utterance.of(reply.text).calls for reply in replies)
        assert all(len(trace.sampled) < len(trace.reply) / 4 for trace in traces)  # the rest is forced
        torch.testing.assert_close(training_logprobs(model, player.adapter, traces), found[-1][1], atol=1e-4, rtol=0)
        assert found[-1][0] == found[0][0]
        torch.testing.assert_close(found[-1][1], found[0][1], atol=1e-4, rtol=0)


def test_rows_with_different_bitmasks_share_one_product(model):
    products, logits = [], torch.randn(2, 258, generator=torch.Generator().manual_seed(0))
    positions = [Position(0, b"\x03", 1.0), Position(1, b"\x00\x06", 1.0)]
    ((_, values),) = masked_logits(lambda rows, _: products.append(rows) or logits.clone(), positions, model.masks)
    values = values.log_softmax(-1)
    assert products == [(0, 1)]
    torch.testing.assert_close(values[0, :2], logits[0, :2].log_softmax(0))
    torch.testing.assert_close(values[1, 9:11], logits[1, 9:11].log_softmax(0))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lfm2_v2", "gptoss"])
def test_vllm_samples_calls_and_stops_under_the_trainers_masks(model_folder, name):
    tokenizer = tokenizer_of(family(name).tokenizer.chat_template)
    stops = [tokenizer.eos_token_id, *family(name).stop_tokens]
    folder = model_folder(tokenizer=tokenizer, vocab_size=len(tokenizer))
    GenerationConfig(eos_token_id=stops).save_pretrained(folder)
    text, one_call = Text(12, tuple("aeiouAEIOU0123456789")), replace(SHORT, parallel=False)
    forms = [one_call, replace(one_call, calls="auto", answer=Choice(("y", "n"))), replace(FORM, answer=text), text]
    with running(Vllm(folder)) as urls, sampler_on(folder, urls) as sampler:
        model = sampler.predictor.model
        adapter, prompt = random_adapter(model), model.chat.prompt(ASKED)[-9:]
        requests = [Request(prompt, form, seed) for form in forms for seed in range(2)]
        traces = sampler.sample(adapter, requests, SamplingConfig(max_tokens=80))
        traces += sampler.sample(adapter, requests[:1], SamplingConfig(max_tokens=5, constrained=False))
    assert all(utterance_of(model.chat, trace.reply[:-1], one_call).calls for trace in traces[:2])
    assert any(model.chat.decode(trace.reply[:-1]).endswith(text.stop) and not trace.cut for trace in traces[6:8])
    torch.testing.assert_close(training_logprobs(model, adapter, traces), sampled_logprobs(traces), atol=1e-3, rtol=0)
