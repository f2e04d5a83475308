import math
from collections import Counter

import pytest
import torch
from helpers import load, random_adapter, sampled_logprobs, sampler_for, training_logprobs
from hypothesis import given
from hypothesis import strategies as st
from transformers import TopKLogitsWarper, TopPLogitsWarper

from selfplay import SelfplayError
from selfplay.config.sections import SamplingConfig
from selfplay.core.decision import Decision
from selfplay.core.episode import TokenSet
from selfplay.core.forms import Choice, Schema, Text
from selfplay.core.schemas import record
from selfplay.lm.player import ModelPlayer
from selfplay.lm.sampling.grammar import Grammar
from selfplay.lm.sampling.sampler import Request, truncated
from selfplay.lm.scoring import TokenBatch
from selfplay.lm.tiny import tiny_tokenizer

MESSAGES = [{"role": "user", "content": "Go on."}]


@pytest.fixture(scope="module")
def model():
    return load()


def player_of(model, greedy=False, **settings):
    return ModelPlayer("p", model.chat, sampler_for(model), random_adapter(model), SamplingConfig(**settings), greedy)


def decision(form, messages=MESSAGES):
    return Decision(0, "role", form, None, lambda _: messages)


def answers(player, form, count):
    return player.answer([decision(form)] * count, range(count))


def test_choices_are_drawn_with_their_stated_probabilities(model):
    player, form = player_of(model, temperature=2.0), Choice(("1", "10", "2", "long option"))
    (chances,) = player.option_probabilities([decision(form)])
    replies = answers(player, form, 4000)
    counts = Counter(reply.text for reply in replies)
    assert sum(chances) == pytest.approx(1)
    assert [counts[option] / 4000 for option in form.options] == pytest.approx(chances, abs=0.025)
    for reply in replies[:50]:
        assert reply.trace.reply == (*model.chat.text(reply.text), model.chat.end_of_turn)
        assert len(reply.trace.sampled) == (2 if reply.text.startswith("1") else 1)
        assert math.exp(sum(d.logprob for d in reply.trace.sampled)) == pytest.approx(
            chances[form.options.index(reply.text)]
        )


@given(st.integers(0, 1000), st.integers(0, 14), st.sampled_from([0.01, 0.5, 0.9, 1.0]), st.booleans())
def test_top_k_and_top_p_keep_what_transformers_keeps(seed, top_k, top_p, listed):
    logprobs = (2 * torch.randn(12, generator=torch.Generator().manual_seed(seed))).log_softmax(0)
    expected = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k or 12)(None, logprobs[None]))[0].softmax(0)
    kept = truncated(logprobs.tolist() if listed else logprobs, SamplingConfig(top_k=top_k, top_p=top_p))
    torch.testing.assert_close(torch.as_tensor(kept).exp(), expected)


@pytest.mark.parametrize("cut", [{"top_k": 2}, {"top_p": 0.6}])
def test_stated_probabilities_follow_top_k_and_top_p(model, cut):
    player, form = player_of(model, temperature=2.0, **cut), Choice(("1", "10", "2", "3", "long option"))
    (chances,) = player.option_probabilities([decision(form)])
    counts = Counter(reply.text for reply in answers(player, form, 4000))
    assert sum(chances) == pytest.approx(1) and 0 in chances
    assert set(counts) == {option for option, chance in zip(form.options, chances, strict=True) if chance}
    assert [counts[option] / 4000 for option in form.options] == pytest.approx(chances, abs=0.025)
    assert len({reply.text for reply in answers(player_of(model, top_k=3), Text(1), 200)}) <= 3


def test_a_single_option_costs_nothing(model):
    player = player_of(model)
    before = model.tokens_computed
    (reply,) = answers(player, Choice(("pass",)), 1)
    assert (reply.text, reply.trace.sampled, model.tokens_computed) == ("pass", (), before)


@pytest.mark.parametrize("form", [Choice(("yes", "no", "not yet")), Text(5)])
@pytest.mark.parametrize(
    "settings", [{}, {"temperature": 0.6, "reasoning_tokens": 4}, {"constrained": False, "max_tokens": 4}]
)
def test_training_sees_the_probabilities_that_were_sampled_from(model, form, settings):
    player = player_of(model, **settings)
    traces = [reply.trace for reply in answers(player, form, 12)]
    torch.testing.assert_close(
        training_logprobs(model, player.adapter, traces), sampled_logprobs(traces), atol=1e-4, rtol=0
    )


def test_draws_do_not_depend_on_batching(model):
    together = [reply.text for reply in answers(player_of(model), Text(6), 8)]
    assert together == [player_of(model).answer([decision(Text(6))], [seed])[0].text for seed in range(8)]
    assert len(set(together)) == 8


def test_greedy_play_takes_the_likeliest_option(model):
    player, form = player_of(model, greedy=True), Choice(("a", "b", "c"))
    (chances,) = player.option_probabilities([decision(form)])
    assert {reply.text for reply in answers(player, form, 20)} == {form.options[chances.index(max(chances))]}


def test_free_text_holds_no_control_token_and_is_closed_at_its_limit(model):
    end, traces = model.chat.end_of_turn, [r.trace for r in answers(player_of(model, temperature=50.0), Text(20), 150)]
    for trace in traces:
        assert model.chat.control_ids.isdisjoint(trace.reply[:-1])
        assert trace.reply[-1] == end
        assert len(trace.reply) == 21 if trace.cut else len(trace.reply) <= 20
        assert len(trace.sampled) == len(trace.reply) - trace.cut  # a sampled end is trained, a forced one is not
    assert {trace.cut for trace in traces} == {True, False}


def test_reasoning_is_closed_at_its_budget_and_kept_from_the_game(model):
    for reply in answers(player_of(model, reasoning_tokens=6), Choice(("yes", "no")), 5):
        assert reply.text in ("yes", "no")
        assert model.chat.decode(reply.trace.reply) == f"<think>{reply.reasoning}</think>{reply.text}<|end|>"
        assert [draw.allowed is TokenSet.REASONING for draw in reply.trace.sampled] == [True] * 6 + [False]
        assert reply.trace.cut


def test_a_model_may_close_its_reasoning_early(model):
    grammar = Grammar(model.chat, Choice(("a", "b")), SamplingConfig(reasoning_tokens=50))
    cursor = grammar.begin(model.chat.prompt(MESSAGES))
    for token in model.chat.text("hm</think>"):
        assert cursor.allowed is TokenSet.REASONING
        cursor = grammar.advance(cursor, token)
    assert (cursor.allowed, cursor.answer_start, cursor.cut) == (model.chat.text("ab"), len(cursor.reply), False)


def test_the_trained_tokens_are_the_sampled_ones_not_a_new_tokenisation(model_folder, monkeypatch):
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["hello", "hel", "lo"])
    model = load(model_folder(tokenizer=tokenizer, vocab_size=261))
    script = [*tokenizer.convert_tokens_to_ids(["hel", "lo"]), model.chat.end_of_turn]
    tokens = iter(script)

    def scripted(logprobs, uniforms):
        token = next(tokens)
        return torch.tensor([[[token], [float(logprobs[0, token])]]], dtype=torch.float64)

    monkeypatch.setattr("selfplay.lm.sampling.sampler.sample_batch", scripted)
    player = player_of(model)
    (reply,) = answers(player, Text(), 1)
    assert reply.text == "hello"
    assert len(model.chat.text("hello")) == 1
    assert [label.column for label in TokenBatch([reply.trace]).labels] == script
    ratios = (training_logprobs(model, player.adapter, [reply.trace]) - sampled_logprobs([reply.trace])).exp()
    torch.testing.assert_close(ratios, torch.ones(3), atol=1e-4, rtol=0)


def test_each_turn_is_trained_once_on_its_own_prompt_when_old_reasoning_is_dropped(model):
    player, messages, traces = player_of(model, reasoning_tokens=3), [], []
    for turn in range(3):
        messages = [*messages, {"role": "user", "content": f"Turn {turn}"}]
        (reply,) = player.answer([decision(Choice(("a", "b")), messages)], [turn])
        messages = [*messages, {"role": "assistant", "content": reply.text}]
        traces.append(reply.trace)
    first = traces[0].prompt + traces[0].reply
    assert traces[1].prompt[: len(first)] != first
    batch = TokenBatch(traces)
    assert batch.trace_of_token.tolist() == [0] * 4 + [1] * 4 + [2] * 4
    torch.testing.assert_close(
        training_logprobs(model, player.adapter, traces), sampled_logprobs(traces), atol=1e-4, rtol=0
    )


def test_an_environment_message_is_context_without_loss_even_if_pad_is_eos(model_folder):
    model = load(model_folder(pad_token_id=257))
    player = player_of(model)

    def second_turn(news):
        messages = [*MESSAGES, {"role": "assistant", "content": "1"}, {"role": "user", "content": news}]
        return player.answer([decision(Choice(("1", "10")), messages)] * 200, range(200))

    calm, storm = (next(r.trace for r in second_turn(news) if r.text == "1") for news in ("calm", "storm"))
    (label,) = TokenBatch([calm]).labels
    assert label.row == calm.prompt + calm.reply[:1]
    assert label.position.allowed[label.column] == model.chat.end_of_turn
    scores = training_logprobs(model, player.adapter, [calm, storm])
    assert abs(scores[0] - scores[1]) > 1e-3


def test_a_prompt_that_does_not_fit_is_refused_not_cut(model_folder):
    model = load(model_folder(max_position_embeddings=64))
    with pytest.raises(SelfplayError, match=r"prompt of 60 tokens and a reply of up to 9 exceed the context .*64"):
        sampler_for(model).sample(random_adapter(model), [Request((1,) * 60, Text(8), 0)], SamplingConfig())
    model = load(cache_mb=0.01)
    with pytest.raises(SelfplayError, match=r"model.cache_mb=0.01 holds 13 tokens"):
        sampler_for(model).sample(random_adapter(model), [Request((1,) * 60, Text(8), 0)], SamplingConfig())


def test_the_templates_own_space_follows_reasoning(model_folder):
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.chat_template += "{% if enable_thinking is false %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}"
    model = load(model_folder(tokenizer=tokenizer, vocab_size=264))
    for reply in answers(player_of(model, reasoning_tokens=40, temperature=50.0), Choice(("yes", "no")), 30):
        assert model.chat.decode(reply.trace.reply) == f"<think>{reply.reasoning}</think>\n\n{reply.text}<|end|>"
        assert max(reply.trace.reply) < 260  # the head's spare rows are never drawn


def test_a_schema_is_enforced_and_training_renormalises_alike():
    model = load()
    form = Schema.of(
        record({"n": {"type": "integer", "minimum": 1, "maximum": 30}, "s": {"type": "string", "maxLength": 5}})
    )
    adapter, requests = random_adapter(model), [Request((1, 2, 3), form, seed) for seed in range(20)]
    traces = sampler_for(model).sample(adapter, requests, SamplingConfig(temperature=0.8))
    assert all(form.read(model.chat.decode(trace.reply[:-1])) and not trace.cut for trace in traces)
    assert {type(draw.allowed) for trace in traces for draw in trace.sampled} == {tuple, bytes}
    assert all(trace.sampled[0].offset == len('{"n":') for trace in traces)
    assert torch.allclose(training_logprobs(model, adapter, traces), sampled_logprobs(traces), atol=1e-4)
    (short,) = sampler_for(model).sample(adapter, requests[:1], SamplingConfig(max_tokens=8))
    assert short.cut and len(short.reply) == 9
