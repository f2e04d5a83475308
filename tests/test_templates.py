"""Where a reply stands and where it stops, under the published templates that TRL ships and under made-up ones."""

import re
from datetime import date
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from helpers import load, random_adapter, sampled_logprobs, sampler_for, smoke, training_logprobs
from peft import PeftModel
from test_chat import sentencepiece_like
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

import selfplay
from selfplay import SelfplayError
from selfplay.commands.export import export
from selfplay.config.sections import ModelConfig, SamplingConfig
from selfplay.core.forms import Choice, Text
from selfplay.lm.chat import ChatEncoder
from selfplay.lm.lora.adapters import Adapter
from selfplay.lm.sampling.grammar import Grammar
from selfplay.lm.sampling.sampler import Request
from selfplay.lm.tiny import tiny_tokenizer

PUBLISHED = Path(find_spec("trl").origin).parent / "chat_templates"
NAMES = [file.stem for file in sorted(PUBLISHED.glob("*.jinja")) if not re.search(r"training|_v\d+$", file.stem)]
ASKED = [{"role": "system", "content": "Rules."}, {"role": "user", "content": "Go."}]
TURNS = "{% for m in messages %}{{ '<|start|>' + m.role + '\\n' + m.content + '<|end|>' }}{% endfor %}"


def asking(header):
    return f"{TURNS}{{% if add_generation_prompt %}}{{{{ {header!r} }}}}{{% endif %}}"


def encoder(template, tokenizer=None, stops=(), **settings):
    tokenizer = tokenizer or tiny_tokenizer()
    tokenizer.chat_template, tokenizer.bos_token = template, "<|start|>"
    tokenizer.add_tokens(sorted(set(re.findall(r"<[^<>\s'\"{}]+>", template))))
    return ChatEncoder(tokenizer, ModelConfig(name="any", **settings), stops)


def published(name):
    return encoder((PUBLISHED / f"{name}.jinja").read_text())


def whole_reply(chat, thought=""):
    """The prompt and a reply that thinks so, closes its reasoning and then says "yes"."""
    prompt = chat.prompt(ASKED, bool(thought))
    grammar = Grammar(chat, Choice(("yes",)), SamplingConfig(reasoning_tokens=50 * bool(thought)))
    cursor = grammar.begin(prompt)
    for token in (*chat.text(thought), *chat.think_close) if thought else ():
        cursor = grammar.advance(cursor, token)
    assert not cursor.allowed and not cursor.cut
    assert chat.reasoning_in(cursor.reply[: cursor.answer_start]).strip() == thought
    return chat.decode(prompt + cursor.reply)


@pytest.mark.parametrize("name", NAMES)
def test_a_reply_stands_where_a_published_template_puts_it_and_the_export_asks_alike(name):
    chat = published(name)
    finished = chat.template.render([*ASKED[1:], {"role": "assistant", "content": "yes"}])
    ours = chat.decode(chat.prompt(ASKED[1:]) + chat.text("yes"))
    # Some templates drop the reasoning block that they ask for from a finished reply.
    assert finished.startswith(ours) or finished.startswith(re.sub(r"<think>\s*</think>\s*(?=yes)", "", ours))
    for reasoning in (False, True):
        options = {"chat_template": chat.template.standalone(reasoning), "add_generation_prompt": True}
        exported = chat.tokenizer.apply_chat_template(ASKED, tokenize=False, **options)
        assert exported == chat.template.prompt(ASKED, reasoning)
        assert encoder(options["chat_template"]).template.prompt(ASKED, reasoning) == exported  # as `generate` loads it


@pytest.mark.parametrize(
    ("name", "thought", "end"),
    [
        ("gptoss", "", "<|start|>assistant<|channel|>final<|message|>yes<|return|>"),
        (
            "gptoss",
            "hm",
            "assistant<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>yes<|return|>",
        ),
        ("deepseek_r1_distill", "", "<think>\n\n</think>\n\nyes<\uff5cend\u2581of\u2581sentence\uff5c>"),
        ("qwen3_thinking_2507", "", "assistant\n<think>\n\n</think>\n\nyes<|im_end|>"),
        ("qwen3_thinking_2507", "hm", "assistant\n<think>\nhm</think>\n\nyes<|im_end|>"),
        ("qwen3", "hm", "assistant\n<think>hm</think>\n\nyes<|im_end|>"),
        ("gemma4_v10", "", "model\n<|channel>thought\n<channel|>yes<turn|>"),
        ("gemma4_v10", "hm", "model\n<|channel>thought\nhm<channel|>yes<turn|>"),
        ("mistral", "", "[/INST] yes<|end|>"),
    ],
)
def test_reasoning_and_headers_follow_the_template(name, thought, end):
    assert whole_reply(published(name), thought).endswith(end)


def test_a_block_of_another_name_is_closed_by_its_own_tag():
    chat = encoder(asking("<|start|>assistant\n<seed:think>") + "{# </seed:think> #}")
    assert whole_reply(chat).endswith("<seed:think></seed:think>yes<|end|>")
    assert whole_reply(chat, "hm").endswith("\n<seed:think>hm</seed:think>yes<|end|>")


def test_a_reply_has_the_tokens_that_it_has_in_a_finished_chat():
    chat, said = ChatEncoder(sentencepiece_like()), {"role": "assistant", "content": "the cat"}
    finished = chat.tokenizer.apply_chat_template([{"role": "user", "content": "sat"}, said], return_dict=False)
    assert [*chat.prompt([{"role": "user", "content": "sat"}]), *chat.text("the cat"), chat.end_of_turn] == finished


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (asking("<|start|>model\n"), "asks for a reply after .*model.*finished one after .*assistant"),
        (asking("<|start|>assistant\nLet me see:"), "Let me see"),
        ("{{ messages[0].content }}", "leaves out"),
        ("{% for %}", "Expected an expression"),
        ("{{ ''.__class__.__mro__ }}" + TURNS, "unsafe"),
    ],
)
def test_a_template_that_cannot_be_matched_is_refused_with_the_cause(template, cause):
    with pytest.raises(SelfplayError, match=cause):
        encoder(template)


def test_the_date_is_the_configs_and_variables_reach_the_template():
    template = "{{ strftime_now('%d %b %Y, %-d/%m') }} {{ effort }}" + TURNS
    chat = encoder(template, chat_template_date=date(2031, 4, 5), chat_template_kwargs={"effort": "it's {{ low }}"})
    assert chat.decode(chat.prompt(ASKED)).startswith("05 Apr 2031, 5/04 it's {{ low }}<|start|>")
    assert encoder(chat.template.standalone(False)).template.prompt(ASKED, False) == chat.template.prompt(ASKED, False)
    with pytest.raises(SelfplayError, match=r"chat_template_kwargs\.chat_template"):
        encoder(template, chat_template_kwargs={"chat_template": "{{ 1 }}"})


@pytest.mark.parametrize("content", [None, b"no markup", b"\xff{{ 1 }}", b"{{ 1 }}" * 200_000], ids=range(4))
def test_a_bad_template_file_is_named(tmp_path, content):
    if content:
        (tmp_path / "mine.jinja").write_bytes(content)
    with pytest.raises(SelfplayError, match=r"model\.chat_template=.*mine\.jinja"):
        ModelConfig.read({"name": "any", "chat_template": str(tmp_path / "mine.jinja")}, "model")


def test_a_turn_that_the_template_does_not_close_ends_at_the_next_roles_marker():
    template = (PUBLISHED / "glm4moe.jinja").read_text()
    marker = encoder(template).tokenizer.convert_tokens_to_ids("<|user|>")
    assert (encoder(template).end_of_turn, encoder(template, stops=[257, marker]).end_of_turn) == (257, marker)


def test_every_stop_token_ends_free_text_and_none_ends_an_option(model_folder):
    letter = tiny_tokenizer().convert_tokens_to_ids("a")
    model = load(model_folder(eos_token_id=[256, letter]))
    adapter, sampler, settings = random_adapter(model), sampler_for(model), SamplingConfig(temperature=50)
    traces = sampler.sample(adapter, [Request((1, 2), Text(12), seed) for seed in range(150)], settings)
    assert {trace.reply[-1] for trace in traces if not trace.cut} == {256, 257, letter}
    assert all(model.chat.stop_tokens.isdisjoint(trace.reply[:-1]) for trace in traces)
    torch.testing.assert_close(training_logprobs(model, adapter, traces), sampled_logprobs(traces), atol=1e-4, rtol=0)
    (chosen,) = sampler.sample(adapter, [Request((1, 2), Choice(("bad", "bag")), 0)], settings)
    assert model.chat.decode(chosen.reply[:-1]) in ("bad", "bag")


def test_a_runs_template_goes_with_it_into_evaluation_and_both_exports(model_folder, tmp_path):
    base, file = model_folder(eos_token_id=256), tmp_path / "mine.jinja"
    GenerationConfig(eos_token_id=256, repetition_penalty=5.0).save_pretrained(base)
    file.write_text("{{ strftime_now('%Y') }} ${{ price }}\n" + asking("<|start|>assist") + "\n", encoding="utf-8-sig")
    settings = (f"model.name={base}", f"model.chat_template={file}", "+model.chat_template_kwargs.price=3")
    run = smoke(tmp_path / "run", "env=kuhn", "warm_start.max_steps=0", *settings)
    file.unlink()
    again = selfplay.evaluate("env=kuhn", "games=2", f"players.player={run.path}", f"run_dir={tmp_path / 'again'}")
    scores = [[row["mean"] for row in r.metrics if row.get("metric") == "exploitability"][-1] for r in (run, again)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-5)

    model = load(**run.config()["model"])
    assert model.chat.decode(model.chat.prompt(ASKED)).startswith("2026 $3\n")
    adapter, request = (
        model.lora.fit(Adapter.load(run.adapter_folder("player"))),
        Request(model.chat.prompt(ASKED), Text(), 0),
    )
    (trace,) = sampler_for(model).sample(adapter, [request], SamplingConfig(max_tokens=20), greedy=True)
    for form in ("adapter", "merged"):
        export(str(run.path), folder := tmp_path / form, form)
        network = AutoModelForCausalLM.from_pretrained(base if form == "adapter" else folder)
        network = PeftModel.from_pretrained(network, folder) if form == "adapter" else network
        inputs = AutoTokenizer.from_pretrained(folder).apply_chat_template(
            ASKED, add_generation_prompt=True, return_tensors="pt"
        )
        stopping = GenerationConfig.from_pretrained(folder)
        assert stopping.eos_token_id == [257, 256]
        written = network.generate(**inputs, generation_config=stopping, max_new_tokens=20)[0].tolist()
        assert tuple(written) == trace.prompt + trace.reply[:20]
