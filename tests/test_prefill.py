"""A chat that ends with the assistant's message is continued, with the ids that transformers gives it."""

import json
from datetime import date
from unittest.mock import Mock

import pytest
from conversations import converse, shown_to, task, write_rows
from helpers import load, random_adapter, sampled_logprobs, sampler_for, smoke, training_logprobs
from test_chat import sentencepiece_like
from test_templates import ASKED, NAMES, encoder, published
from torch.testing import assert_close

from selfplay.commands.export import export
from selfplay.config.sections import SamplingConfig
from selfplay.core.decision import Decision, with_reply
from selfplay.core.episode import TokenSet
from selfplay.core.forms import Text
from selfplay.data.chats import read_chats
from selfplay.learn.demonstrations import Demonstration, bot_teacher, demonstrations
from selfplay.lm.chat import ChatEncoder
from selfplay.lm.player import ModelPlayer
from selfplay.lm.sampling.grammar import Grammar
from selfplay.lm.tiny import tiny_tokenizer
from selfplay.players.bot import BotPlayer

QUESTION = ASKED[1:]


def prefilled(text, asked=QUESTION):
    return [*asked, {"role": "assistant", "content": text}]


def rows_opening_with(text):
    return [{"prompt": prefilled(text, [{"role": "user", "content": f"{n} + 1?"}]), "answer": n + 1} for n in range(30)]


@pytest.mark.parametrize("name", NAMES)
def test_a_prefill_has_the_ids_that_transformers_gives_it_and_reasoning_goes_on_only_if_it_is_open(name, monkeypatch):
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", Mock(now=lambda: date(2026, 1, 1)))
    chat = published(name)
    for text in ("It is", "It is ", "<think>\nFirst,", "Well.\n<think>"):
        for reasoning in (False, True):
            messages = prefilled(text)
            if name.startswith(("idefics", "llava", "smolvlm")):
                messages = [said | {"content": [{"type": "text", "text": said["content"]}]} for said in messages]
            options = {"enable_thinking": reasoning, "return_dict": False}
            stock = chat.tokenizer.apply_chat_template(messages, continue_final_message=True, **options)
            assert list(chat.prompt(prefilled(text), reasoning)) == stock
        cursor = Grammar(chat, Text(), SamplingConfig(reasoning_tokens=9)).begin(tuple(stock))
        is_open = chat.template.reasoning.opener.strip() in text
        assert (cursor.reply, cursor.allowed) == ((), TokenSet.REASONING if is_open else TokenSet.TEXT)


@pytest.mark.parametrize("name", NAMES)
def test_a_question_about_reasoning_tags_is_no_prefill(name):
    chat, asked = published(name), [{"role": "user", "content": "What is <think> for?"}]
    assert not chat.is_answering(chat.prompt(asked, True))
    assert not chat.is_reasoning(chat.prompt(asked, False))


def test_a_template_that_drops_finished_reasoning_still_continues_it():
    chat, text = published("deepseek_r1_distill"), "<think>\nEasy.\n</think>\n\nIt is"
    prompt = chat.prompt(prefilled(text), True)
    assert chat.decode(prompt).endswith(f"Assistant\uff5c>{text}") and chat.is_answering(prompt)


def test_a_prefill_cannot_end_its_turn():
    chat = published("qwen3")
    assert chat.prompt(prefilled("<think>a<|im_end|>")).count(chat.end_of_turn) == 1


def test_with_reasoning_off_a_block_that_only_a_control_token_closes_is_still_closed():
    chat = published("qwen3")
    grammar, prompt = Grammar(chat, Text(), SamplingConfig(max_tokens=2)), chat.prompt(prefilled("<think>\nFirst"))
    assert grammar.after(chat.prompt(QUESTION)) is grammar
    grammar = grammar.after(prompt)
    cursor = grammar.begin(prompt)
    for token in chat.text("abcd"):
        cursor = grammar.advance(cursor, token)
    assert chat.decode(cursor.reply) == "ab</think>\n\ncd<|im_end|>" and len(cursor.reply) <= grammar.longest


@pytest.mark.parametrize(("text", "reasons"), [("It is", False), ("<think>First", True)])
def test_a_sampled_continuation_is_trained_on_as_it_was_drawn(text, reasons):
    model = load()
    adapter, settings = random_adapter(model), SamplingConfig(max_tokens=4, reasoning_tokens=4)
    player = ModelPlayer("tiny", model.chat, sampler_for(model), adapter, settings)
    (reply,) = player.answer([Decision(0, "assistant", Text(), prefilled(text), list)], [0])
    assert model.chat.decode(reply.trace.prompt).endswith(f"assistant\n{text}")
    assert bool(reply.trace.answer_start) == reasons and reply.trace.sampled[0].offset == 0
    assert_close(training_logprobs(model, adapter, [reply.trace]), sampled_logprobs([reply.trace]), atol=1e-4, rtol=0)


def imitated(chat, shown, reasoning_tokens=0):
    player = ModelPlayer("any", chat, None, None, SamplingConfig(reasoning_tokens=reasoning_tokens))
    ((_, trace),) = demonstrations(shown, player)
    return trace


@pytest.mark.parametrize("reasoning_tokens", [0, 8])
@pytest.mark.parametrize(
    ("make", "prefill", "rest"),
    [
        (lambda: ChatEncoder(sentencepiece_like()), "the cat", " sat"),
        (lambda: ChatEncoder(sentencepiece_like()), "the cat", "."),
        (lambda: published("llama3"), "It is ", "4"),
        (lambda: published("mistral"), "It i", "s 4"),
        (lambda: published("qwen3"), "It is", " 4"),
        (lambda: published("olmo3_think"), "<think>First", " add.</think>4"),
    ],
)
def test_imitating_a_continuation_teaches_the_finished_chat(make, prefill, rest, reasoning_tokens):
    chat, asked = make(), [{"role": "user", "content": "sat"}]
    trace = imitated(chat, [Demonstration(prefilled(prefill, asked), Text(), rest)], reasoning_tokens)
    finished = chat.template.render(prefilled(prefill + rest, asked))
    assert finished.startswith(chat.decode(trace.prompt + trace.reply[:-1]))
    assert chat.decode(trace.prompt + trace.reply[:-1]).endswith(prefill + rest)
    assert len(trace.sampled) == len(trace.reply)


@pytest.mark.parametrize(
    ("prefill", "end"), [("It is", "It is {}"), ("<a>", "<a>{}"), ("<think>", "<think></think>{}")]
)
def test_the_warm_start_imitates_a_rows_answer_after_its_prefill(tmp_path, prefill, end):
    game, chat = task(tmp_path, rows=rows_opening_with(prefill)), encoder(tiny_tokenizer().chat_template)
    (shown,) = bot_teacher(game, "assistant", {"assistant"}, BotPlayer(game, "script"))("train", 0, 1)
    trace, answer = imitated(chat, [shown], 8), int(shown.messages[0]["content"].split()[0]) + 1
    assert chat.decode(trace.prompt + trace.reply).endswith(f"assistant\n{end.format(answer)}<|end|>")


def test_in_a_file_of_chats_only_a_prompt_ends_with_a_prefill(tmp_path):
    rows = [
        {"prompt": prefilled("It is"), "completion": " 4"},
        {"prompt": "<|im_start|>user\nGo.<|im_end|>\n<|im_start|>assistant\nSo", "completion": " 5"},
        {"messages": prefilled("Found it.", prefilled("Looking."))},
    ]
    chats = read_chats(write_rows(tmp_path, rows))
    said = {tuple(message["content"] for message in chat) for chat, _ in [*chats.train, *chats.validation]}
    assert said == {("Go.", "It is", " 4"), ("Go.", "So", " 5"), ("Go.", "Looking.\nFound it.")}


def test_a_later_turn_has_the_prefill_and_the_reply_as_one_message(tmp_path):
    game = task(tmp_path, rows=rows_opening_with("It is: "), repeats=1)
    (episode,) = converse(game, assistant="7", simulated_user="Sure?")
    first, second = shown_to(episode, "assistant")
    assert first[1:] == [{"role": "assistant", "content": "It is: "}]
    assert second[1:] == [{"role": "assistant", "content": "It is: 7"}, {"role": "user", "content": "Sure?"}]


def test_reasoning_that_was_closed_in_private_leaves_no_open_block_in_the_history():
    assert with_reply(prefilled("<think>First"), "7") == prefilled("7")
    assert with_reply(prefilled("<think>First"), " add.</think>7") == prefilled("<think>First add.</think>7")


def test_exported_chats_have_the_prefill_and_the_reply_as_one_message(tmp_path):
    data = write_rows(tmp_path, rows_opening_with("It is"))
    smoke(tmp_path / "run", "env=task", f"env.data={data}", "sampling.max_tokens=4", "rounds=1")
    export(str(tmp_path / "run"), tmp_path / "chats.jsonl", "episodes")
    chats = [json.loads(line)["messages"] for line in (tmp_path / "chats.jsonl").read_text().splitlines()]
    assert chats and all([message["role"] for message in chat] == ["user", "assistant"] for chat in chats)
    assert all(chat[1]["content"].startswith("It is") and chat[1]["content"] != "It is" for chat in chats)
