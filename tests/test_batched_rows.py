"""Batched rows, for recurrent and hybrid models, against the plain path."""

import gc

import pytest
import torch
from families import FAMILIES
from helpers import (
    assert_same_run,
    branching_traces,
    gradient,
    load,
    random_adapter,
    relative_error,
    sampled_logprobs,
    sampler_for,
    smoke,
    training_logprobs,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from selfplay.config.sections import SamplingConfig
from selfplay.core.episode import SampledToken, TokenSet, Trace
from selfplay.core.forms import Text
from selfplay.lm.batched.rows import batches, branching_chunks, longest_prefix, longest_rows
from selfplay.lm.batched.states import CachedBatch
from selfplay.lm.model import CacheSupport
from selfplay.lm.sampling.sampler import Request
from selfplay.lm.tiny import tiny_tokenizer

CONTEXTS = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=12).map(tuple), min_size=1, max_size=12)


@given(CONTEXTS, st.integers(1, 40))
def test_each_context_lies_in_a_row_and_each_row_in_one_batch(contexts, budget):
    rows = longest_rows(contexts)
    assert rows == sorted({c for c in contexts if not any(o != c and o[: len(c)] == c for o in contexts)})
    for cut in (batches, branching_chunks):
        assert sorted(row for batch in cut(rows, budget) for row in batch) == rows
    assert all(len(batch) == 1 or len(batch) * len(batch[0]) <= budget for batch in batches(rows, budget))
    row, *others = contexts
    assert longest_prefix(sorted(others), row) == max((o for o in others if row[: len(o)] == o), key=len, default=())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hybrid")
    next(family for family in FAMILIES if family.kind == "lfm2").build().save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def plain(folder):
    return load(folder, attention="plain")


@pytest.mark.parametrize("abilities", range(4))
@settings(max_examples=3)
@given(seed=st.integers(0, 10**6), chunk_tokens=st.integers(10, 200), cache_mb=st.sampled_from([0.05, 16]))
def test_rows_give_the_plain_paths_replies_and_gradients(folder, plain, abilities, seed, chunk_tokens, cache_mb):
    model = load(folder, chunk_tokens=chunk_tokens, cache_mb=cache_mb)
    model.cache_support = CacheSupport(*[True] * abilities)
    adapter, traces, sampler = random_adapter(model), branching_traces(seed, count=4), sampler_for(model)
    requests = [Request(trace.prompt, Text(3), index) for index, trace in enumerate(traces)]
    sampler.sample(random_adapter(model, seed=1), requests, SamplingConfig())  # its states must not be taken
    for _ in range(2):
        sampled = sampler.sample(adapter, requests, SamplingConfig())
        torch.testing.assert_close(
            sampled_logprobs(sampled), training_logprobs(plain, adapter, sampled), atol=1e-4, rtol=0
        )
        requests = [Request(t.prompt + t.reply + (5,) * n, Text(3), n) for n, t in enumerate(sampled)]
    assert relative_error(gradient(model, adapter, traces), gradient(plain, adapter, traces)) < 1e-4
    gc.collect()
    held = sorted(batch.nbytes for batch in gc.get_objects() if type(batch) is CachedBatch)
    assert sum(held[:-1]) <= cache_mb * 2**20  # one batch is kept whatever its size


def test_replies_to_prompts_of_any_length_are_written_together_from_their_states(folder):
    model, passes = load(folder), []
    sampler, adapter = sampler_for(model), random_adapter(model)
    model.masks[TokenSet.TEXT][model.chat.end_of_turn] = -1e9
    model.network.register_forward_pre_hook(
        lambda _, __, given: passes.append(given["input_ids"].shape), with_kwargs=True
    )
    requests = [Request((*range(100), *[tail] * tail), Text(5), tail) for tail in (2, 3, 4)]
    traces = sampler.sample(adapter, requests, SamplingConfig())
    assert passes == [(1, 100), (1, 4), (1, 3), (1, 2)] + [(3, 1)] * 4
    passes.clear()
    sampler.sample(adapter, [Request(t.prompt + t.reply + (7,) * 8, Text(1), 0) for t in traces], SamplingConfig())
    assert passes == [(3, 10)]


@pytest.mark.parametrize("checkpointing", [False, True])
def test_a_transcript_is_one_row_and_a_branch_costs_only_itself(folder, plain, checkpointing):
    model, sampled = (
        load(folder, gradient_checkpointing=checkpointing),
        (SampledToken(0, TokenSet.ANY, 0.0), SampledToken(1, TokenSet.ANY, 0.0)),
    )
    turns = [Trace(tuple(range(end)), (end, end + 1), sampled, 1.0) for end in (50, 100, 150)]
    retokenised = [turn._replace(reply=(0, 0)) for turn in turns]
    adapter, costs = random_adapter(model), []
    for traces in (turns, retokenised):
        model.tokens_computed = 0
        assert relative_error(gradient(model, adapter, traces), gradient(plain, adapter, traces)) < 1e-4
        costs.append(model.tokens_computed)
    assert costs == [151, 51 + 101 + 151 if checkpointing else 151 + 2 * 2]


@pytest.mark.slow
def test_a_hybrid_says_its_path_and_continues_as_if_unbroken(folder, tmp_path, capsys):
    hybrid = ("env=kuhn", f"model.name={folder}", "sampling.reasoning_tokens=2")
    unbroken = smoke(tmp_path / "unbroken", *hybrid, "rounds=2")
    assert "batched rows, sharing prefixes in sampling and training: it has conv" in " ".join(
        capsys.readouterr().out.split()
    )
    for rounds in (1, 2):
        continued = smoke(tmp_path / "continued", *hybrid, f"rounds={rounds}")
    assert_same_run(unbroken, continued)
