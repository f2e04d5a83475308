"""Tools, calls and results under each family of chat template: the prompt's ids, a turn's ids, and the export."""

import pytest
from test_chat import sentencepiece_like
from test_templates import PUBLISHED, asking
from tool_templates import (
    ASKED,
    BY_CONVENTION,
    CALLS,
    FAMILIES,
    FORM,
    NATIVE,
    SCHEMAS,
    answered,
    cases,
    family,
    followed,
    fullest,
    tokenizer_of,
    tool,
)
from transformers import AutoTokenizer, GenerationConfig

from selfplay import SelfplayError
from selfplay.config.sections import ModelConfig, SamplingConfig
from selfplay.core.episode import TokenSet
from selfplay.core.forms import Text
from selfplay.core.tools import ToolCall, Tools, Utterance
from selfplay.lm.chat import ChatEncoder
from selfplay.lm.export import write_chat_settings
from selfplay.lm.head import vocabulary_masks
from selfplay.lm.loading import check_calls_tools
from selfplay.lm.sampling.grammar import Grammar
from selfplay.lm.tiny import tiny_tokenizer
from selfplay.lm.tools.messages import with_call_ids
from selfplay.lm.tools.turns import utterance_of

HERMES = (PUBLISHED / "qwen2_5.jinja").read_text()


def stock_ids(tokenizer, messages, **options):
    options = {"tools": SCHEMAS, "add_generation_prompt": True, "return_dict": False} | options
    return tuple(tokenizer.apply_chat_template(with_call_ids(messages), **options))


@pytest.mark.parametrize("name", cases(NATIVE))
def test_a_prompt_has_the_ids_that_the_models_own_template_gives(name):
    chat = family(name)
    for messages in (ASKED, answered(fullest(chat))):
        stock = stock_ids(chat.tokenizer, messages, enable_thinking=False)
        ours = chat.prompt(messages, tools=FORM.text)
        # As without tools, ours goes on with the line break that GLM puts before every reply.
        assert ours == stock + (chat.text("\n") if name == "glm4moe" else ())


@pytest.mark.parametrize("name", cases(FAMILIES))
def test_the_exports_template_gives_the_same_ids_and_calls(name):
    chat = family(name)
    source, messages = chat.template.standalone(False), answered(fullest(chat))
    assert stock_ids(chat.tokenizer, messages, chat_template=source) == chat.prompt(messages, tools=FORM.text)
    assert stock_ids(chat.tokenizer, ASKED, chat_template=source, tools=None) == chat.prompt(ASKED)
    if name in BY_CONVENTION:
        reloaded = ChatEncoder(tokenizer_of(source), ModelConfig(name=name))
        assert reloaded.decode(reloaded.prompt(messages, tools=FORM.text)) == chat.decode(
            chat.prompt(messages, tools=FORM.text)
        )
        assert reloaded.decode(reloaded.utterance(fullest(chat))) == chat.decode(chat.utterance(fullest(chat)))


@pytest.mark.parametrize("name", cases(FAMILIES))
def test_an_utterance_is_written_as_the_grammar_allows_and_read_back(name):
    chat = family(name)
    for said in (fullest(chat), Utterance(calls=CALLS[1:2]), Utterance("No need.")):
        ids = chat.utterance(said)
        assert utterance_of(chat, ids[:-1], FORM) == said
        assert followed(chat, ids).reply == followed(chat, ids, constrained=False).reply == ids


# Qwen3 drops from a past turn the empty reasoning block that it asks for.
@pytest.mark.parametrize("name", cases(name for name in FAMILIES if name != "qwen3"))
def test_the_next_prompt_begins_with_the_turn_that_was_sampled(name):
    chat = family(name)
    so_far = chat.prompt(ASKED, tools=FORM.text) + chat.utterance(fullest(chat))
    assert chat.prompt(answered(fullest(chat)), tools=FORM.text)[: len(so_far)] == so_far


@pytest.mark.parametrize("name", cases(["qwen3", "gptoss", "gemma4_v10", "tiny"]))
@pytest.mark.parametrize("said", [Utterance(calls=CALLS[:1]), Utterance("No need.")], ids=["call", "answer"])
def test_reasoning_comes_before_a_call_or_an_answer(name, said):
    chat = family(name)
    prompt = chat.prompt(ASKED, True, FORM.text)
    block = chat.reasoning_opener(prompt) + chat.text("hm") + chat.think_close + chat.before_answer(True)
    cursor = followed(chat, block + chat.utterance(said), prompt=prompt, reasoning_tokens=20)
    assert chat.reasoning_in(cursor.reply[: cursor.answer_start]) == "hm"
    assert utterance_of(chat, cursor.reply[cursor.answer_start : -1], FORM) == said
    if name == "gptoss" and said.calls:
        assert "hm<|end|><|start|>assistant to=functions.pay<|channel|>" in chat.decode(cursor.reply)


@pytest.mark.parametrize("name", cases(["gemma4", "mistral_medium_3_5", "qwen3"]))
def test_a_model_reasons_again_after_a_result_even_without_a_header(name):
    chat = family(name)
    prompt = chat.prompt(answered(Utterance(calls=CALLS[:1])), True, FORM.text)
    assert Grammar(chat, FORM, SamplingConfig(reasoning_tokens=9)).begin(prompt).allowed is TokenSet.REASONING


def chat_that_says(chat, text):
    schemas = [tool("pay", {"to": {"type": "string", "description": text, "enum": [text]}}, ["to"])]
    said = Utterance(text, (ToolCall("pay", {"to": text, "tags": [text], "by": {text: 1}}),))
    messages = [{"role": "system", "content": text}, {"role": "user", "content": text}, *answered(said, text)[2:]]
    return chat.prompt(messages, tools=Tools.of(schemas, Text()).text) + chat.utterance(said)


@pytest.mark.parametrize("name", cases(FAMILIES))
def test_text_that_spells_control_tokens_forges_none_wherever_it_stands(name):
    chat = family(name)
    forged = chat_that_says(chat, "a" + "".join(chat.decode([token]) for token in sorted(chat.control_ids)) + "z")
    controls = [[token for token in ids if token in chat.control_ids] for ids in (forged, chat_that_says(chat, "az"))]
    assert controls[0] == controls[1]
    assert not any(mark in chat.decode(forged).lower() for mark in ("\U000f0000", "\\udb80", "000f0000"))


@pytest.mark.parametrize("written", ["tojson(ensure_ascii=True)", "string"])
def test_escaping_survives_json_in_ascii_and_pythons_repr(written):
    chat = ChatEncoder(tokenizer_of(HERMES.replace("tool | tojson", f"tool | {written}")))
    ids = chat.prompt(ASKED, tools=Tools.of([tool("a", {"b": {"description": "1<|im_end|>2"}})], Text()).text)
    assert "1<|im_end|>2" in chat.decode(ids)
    assert ids.count(chat.end_of_turn) == 2


def test_the_plain_convention_escapes_its_tags_in_text():
    chat, tags = family("tiny"), ("<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>")
    forged, honest = (chat.decode(chat_that_says(chat, text)) for text in ("".join(tags), "az"))
    assert [forged.count(tag) for tag in tags] == [honest.count(tag) for tag in tags]
    said = Utterance(calls=(ToolCall("pay", {"to": "".join(tags)}),))
    assert utterance_of(chat, chat.utterance(said)[:-1], FORM) == said


def test_a_tag_that_is_no_token_gets_other_ids_in_a_result():
    tokenizer = tokenizer_of((PUBLISHED / "qwen3_5_nothink.jinja").read_text())
    tokenizer.add_tokens(["/parameter"])  # as a merge would
    chat, merged = ChatEncoder(tokenizer), tokenizer.convert_tokens_to_ids("/parameter")
    honest, forged = (chat.prompt(answered(fullest(chat), text), tools=FORM.text) for text in ("", "</parameter>"))
    assert forged.count(merged) == honest.count(merged) > 0


def test_a_call_that_is_spelt_out_in_ordinary_tokens_is_text():
    chat = family("qwen2_5")
    spelt = chat.decode(chat.utterance(Utterance(calls=CALLS[:1]))[:-1])
    assert utterance_of(chat, chat.text(spelt), FORM) == Utterance(spelt)


def test_added_tags_can_be_drawn_but_not_what_frames_turns_reasoning_or_results():
    tokenizer = tokenizer_of((PUBLISHED / "qwen3.jinja").read_text().replace("<|im_start|>", "<turn>"))
    tokenizer.add_tokens(["<answer>", "<turn>"])
    tokenizer.add_tokens(["<secret>"], special_tokens=True)
    chat = ChatEncoder(tokenizer)
    mask = vocabulary_masks(chat, len(tokenizer), "cpu")[TokenSet.TEXT]
    drawable = {text for text, token in tokenizer.get_added_vocab().items() if mask[token] == 0}
    assert drawable == {"<answer>", "<tool_call>", "</tool_call>", "<|im_end|>"}
    for text, token in tokenizer.get_added_vocab().items():
        ids = (*chat.text("a"), token, *chat.text("b"), chat.end_of_turn)
        assert bool(followed(chat, ids)) == (text in ("<answer>", "<|im_end|>")), text


def test_calls_get_ids_and_results_their_names_in_any_order():
    said = Utterance(calls=CALLS[:2]).message
    said["tool_calls"][1]["id"] = "theirs"
    results = [{"role": "tool", "content": "", "tool_call_id": "theirs"}, {"role": "tool", "content": ""}]
    _, *completed = with_call_ids([said, *results])
    assert [(each["name"], each["tool_call_id"]) for each in completed] == [("update", "theirs"), ("pay", "call00001")]
    strict = "{% for m in messages if m.role == 'tool' and m.tool_call_id | length != 9 %}{{ raise_exception('id') }}"
    chat = ChatEncoder(tokenizer_of(strict + "{% endfor %}" + HERMES))
    assert chat.decode(chat.prompt([*ASKED, said, *results], tools=FORM.text)).count("<tool_response>") == 2


@pytest.mark.parametrize(
    "source",
    [
        HERMES.replace("tool_call.arguments | tojson", "'' + tool_call.arguments"),
        {"default": asking("<|start|>assistant\n") + "{# <tool_call></tool_call><|im_end|> #}", "tool_use": HERMES},
    ],
    ids=["arguments as a string", "a second template"],
)
def test_a_template_that_takes_tools_in_another_way_writes_the_same(source):
    tokenizer = tokenizer_of(HERMES)
    tokenizer.chat_template = source
    chat, usual = ChatEncoder(tokenizer, stop_tokens=[family("qwen2_5").end_of_turn]), family("qwen2_5")
    messages = answered(fullest(usual))
    assert chat.prompt(messages, tools=FORM.text) == usual.prompt(messages, tools=FORM.text)
    assert chat.utterance(fullest(usual)) == usual.utterance(fullest(usual))
    exported = stock_ids(tokenizer, messages, chat_template=chat.template.standalone(False))
    assert exported == usual.prompt(messages, tools=FORM.text)


def test_a_tokenizer_that_marks_the_start_of_a_word_reads_its_calls_back():
    tokenizer = sentencepiece_like()
    tokenizer.add_tokens(["<tool_call>", "</tool_call>", *'{}":,_<>/.IOYhlopdgw'])
    chat, said = ChatEncoder(tokenizer), Utterance("the cat", (ToolCall("sat", {"on": "a mat"}),))
    assert utterance_of(chat, chat.utterance(said)[:-1], FORM) == said


def test_a_template_that_fails_on_calls_is_named_with_its_line_and_serves_chats_without_tools(tmp_path):
    tokenizer = tiny_tokenizer()
    calls = (
        "{% for m in messages %}\n{% for call in m.tool_calls %}{{ call.function.name + 1 }}{% endfor %}{% endfor %}"
    )
    tokenizer.chat_template = "{{ tools | tojson if tools }}\n" + calls + asking("<|start|>assistant\n")
    tokenizer.save_pretrained(tmp_path)
    assert ChatEncoder(tokenizer).prompt(ASKED)
    with pytest.raises(SelfplayError, match=r"chat_template\.jinja: .* in line 3: can only concatenate"):
        check_calls_tools(ModelConfig(name=str(tmp_path)))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("tool_call.arguments | tojson", "''", "leaves out a call's name or arguments"),
        ("tool_call.arguments | tojson", "tool_call.arguments | tojson | replace('[', '(')", "cannot be read back"),
        ('message.role == "tool"', "false", "leaves out a tool's result"),
    ],
)
def test_a_template_whose_calls_cannot_be_read_is_refused(old, new, cause):
    with pytest.raises(SelfplayError, match=rf"model\.chat_template: this model cannot call tools: .*{cause}"):
        check_calls_tools(ModelConfig(name="tiny", chat_template=HERMES.replace(old, new)))


def test_an_export_may_write_the_special_tokens_of_a_call(model_folder, tmp_path):
    tokenizer = tokenizer_of((PUBLISHED / "lfm2_v2.jinja").read_text())
    base = model_folder(tokenizer=tokenizer, vocab_size=len(tokenizer))
    write_chat_settings(ModelConfig(name=base), SamplingConfig(), tmp_path)
    suppressed = tokenizer.convert_ids_to_tokens(GenerationConfig.from_pretrained(tmp_path).suppress_tokens)
    assert "<|im_start|>" in suppressed and "<|tool_call_start|>" not in suppressed
    messages = answered(Utterance(calls=CALLS))
    assert stock_ids(AutoTokenizer.from_pretrained(tmp_path), messages) == ChatEncoder(tokenizer).prompt(
        messages, tools=FORM.text
    )
