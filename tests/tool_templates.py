"""Published chat templates on a byte-level tokenizer that has their control tokens, and tools to call under them."""

import re
from functools import cache

import pytest
from test_templates import PUBLISHED

from selfplay.config.sections import ModelConfig, SamplingConfig
from selfplay.core.episode import TokenSet
from selfplay.core.forms import Text
from selfplay.core.tools import ToolCall, Tools, Utterance, result_message
from selfplay.lm.chat import ChatEncoder
from selfplay.lm.sampling.grammar import Grammar, allows
from selfplay.lm.tiny import tiny_tokenizer

NATIVE = [
    *("qwen2_5", "qwen3", "llama3_1", "mistral_medium_3_5", "gptoss"),  # JSON
    *("qwen3_5_nothink", "qwen3_coder", "nemotron_3_nano", "glm4moe", "deepseekv4_1_flash", "muse_spark"),  # tags
    *("lfm2_v2", "olmo3_instruct", "gemma4"),  # function calls
]
BY_CONVENTION = ["tiny", "smollm2", "gemma3", "lfm2"]
FAMILIES = NATIVE + BY_CONVENTION
ASKED = [{"role": "system", "content": "Rules."}, {"role": "user", "content": "Go."}]

_SPECIAL = r"<\|[^<>\s{}']+>|<[a-z_]+\|>|<\uff5c[^<>\s]+\uff5c>|\uff5cDSML\uff5c|<\w+_of_turn>|\[/?[A-Z_]{4,}\]"
_ORDINARY = r"</?(?:think|tool_call|tool_response|arg_key|arg_value)>"
_STOPS = ("<|call|>", "<|observation|>", "<|tool_response>", "<|im_end|>")


def cases(names):
    """The families of our presets are in the quick tests."""
    quick = {*BY_CONVENTION, "qwen2_5", "qwen3", "qwen3_5_nothink", "lfm2_v2", "llama3_1"}
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in names]


def tokenizer_of(source):
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template, tokenizer.bos_token = source, "<|start|>"
    tokenizer.add_tokens(sorted(set(re.findall(_SPECIAL, source))), special_tokens=True)
    tokenizer.add_tokens(sorted(set(re.findall(_ORDINARY, source))))
    return tokenizer


@cache
def family(name):
    if name == "tiny":
        return ChatEncoder(tiny_tokenizer())
    tokenizer = tokenizer_of(re.sub(r"strftime_now\(.*?\)", "'today'", (PUBLISHED / f"{name}.jinja").read_text()))
    if name == "lfm2":  # its template leaves calls to the content
        tokenizer.add_tokens(["<|tool_call_start|>", "<|tool_call_end|>"], special_tokens=True)
    added = tokenizer.get_added_vocab()
    return ChatEncoder(tokenizer, ModelConfig(name=name), [added[stop] for stop in _STOPS if stop in added])


def tool(name, properties, required=(), **more):
    described = {key: {"description": "Some value.", **value} for key, value in properties.items()}
    parameters = {"type": "object", "properties": described, "required": list(required), **more}
    return {"type": "function", "function": {"name": name, "description": "Does it.", "parameters": parameters}}


PAY = {
    "to": {"type": "string"},
    "sum": {"type": "integer"},
    "now": {"type": "boolean"},
    "tags": {"type": "array", "items": {"type": "string"}},
}
SCHEMAS = [tool("pay", PAY, ["to"]), tool("update", {})]
FORM = Tools.of(SCHEMAS, Text())
CALLS = (
    ToolCall("pay", {"now": True, "sum": 7, "tags": ["a", "b"], "to": "12"}),
    ToolCall("update", {}),
    ToolCall("pay", {"to": 'Zoë\'s "bank"\nB'}),
)


def fullest(chat):
    """An utterance with as much as the family's turn can hold."""
    native = chat.call_format
    return Utterance("" if native.gap is None else "On it.", CALLS[:1] if native.again is None else CALLS)


def answered(said, result="Done."):
    return [*ASKED, said.message, *(result_message(call, result) for call in said.calls)]


def may_draw(chat, allowed, token):
    if isinstance(allowed, TokenSet):
        return token not in chat.control_ids - chat.tag_ids - chat.stop_tokens - set(chat.think_close)
    return allows(allowed, token)


def followed(chat, ids, form=FORM, prompt=(), **settings):
    """The cursor after a model that wants to write `ids`, or None if the grammar does not let it."""
    grammar = Grammar(chat, form, SamplingConfig(**{"max_tokens": 2000} | settings))
    cursor = grammar.begin(prompt)
    while cursor.allowed:
        written, rest = ids[: len(cursor.reply)], ids[len(cursor.reply) :]
        if cursor.reply != written or not rest or not may_draw(chat, cursor.allowed, rest[0]):
            return None
        cursor = grammar.advance(cursor, rest[0])
    return cursor if cursor.reply[:-1] == ids[: len(cursor.reply) - 1] else None
