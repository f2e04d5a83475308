"""Checks before a run that each vLLM server gives the trainer's log-probabilities, with and without an adapter."""

from math import exp
from statistics import fmean
from typing import Any

import torch

from selfplay.lm.lora.adapters import NO_ADAPTER, Adapter
from selfplay.lm.sampling.predictor import Query
from selfplay.lm.sampling.vllm.sampler import VllmSampler
from selfplay.support.errors import SelfplayError

_QUESTIONS = ("Name a number.", "Count to three.", "Vote yes or no.", "Which seat is Evil?")
_TEMPERATURE = 0.8  # not 1, which a server that ignores it would get right
_PROBE_MARGIN = 4  # times the tolerance, by which a probe adapter must move the probabilities

Logprobs = list[list[float]]


def _gap(ours: Logprobs, theirs: Logprobs) -> float:
    """Average the log-probability gaps, weighted by probability, since 16 bits get unlikely tokens quite wrong."""
    rows = zip(ours, theirs, strict=True)
    return fmean(sum((exp(a) + exp(b)) / 2 * abs(a - b) for a, b in zip(*pair, strict=True)) for pair in rows)


def check_agreement(sampler: VllmSampler) -> float:
    """Return the largest gap in log-probability, or raise an error that names the likely cause."""
    model, tolerance = sampler.predictor.model, sampler.servers.settings.tolerance
    tokens = tuple(sorted({model.chat.text(word)[0] for word in ("1", "2", "yes", "no", "A", "I")}))
    prompts = [model.chat.prompt([{"role": "user", "content": question}]) for question in _QUESTIONS]
    queries = [Query(prompt, tokens, _TEMPERATURE) for prompt in prompts]

    def local(adapter: Adapter) -> Logprobs:
        rows: dict[int, Any] = {}
        for indices, block in sampler.predictor.blocks(adapter, queries):
            rows.update(zip(indices, block, strict=True))
        return [rows[index] for index in range(len(queries))]

    def probe(seed: int, others: list[Logprobs]) -> Adapter:
        """Make about the weakest random adapter that is clearly unlike the others."""
        new = model.lora.new_adapter(model.config.lora_rank, model.config.lora_alpha, seed)
        generator = torch.Generator().manual_seed(seed)
        noise = {
            name: (a, torch.randn(b.shape, generator=generator).to(b.device)) for name, (a, b) in new.factors.items()
        }
        for doubling in range(12):
            adapter = Adapter({name: (a, b * 2.0 ** (doubling - 10)) for name, (a, b) in noise.items()}, new.alpha)
            rows = local(adapter)
            if all(_gap(rows, other) > _PROBE_MARGIN * tolerance for other in others):
                break
        return adapter

    adapters, expected, gaps = [NO_ADAPTER], [local(NO_ADAPTER)], []
    for seed in (1, 2):
        adapters.append(probe(seed, expected))
        expected.append(local(adapters[-1]))
    for url in sampler.servers.urls:
        for index, adapter in enumerate(adapters):
            served = [
                sampler.choice_logprobs(adapter, query.context, tokens, _TEMPERATURE, 0, url) for query in queries
            ]
            gaps.append(_gap(expected[index], served))
            if gaps[-1] > tolerance:
                like = next((other for other in range(index) if _gap(expected[other], served) <= tolerance), None)
                raise SelfplayError(
                    f"{url} disagrees with the trainer by {gaps[-1]:.2f} in log-probability (sampler.tolerance="
                    f"{tolerance:g}): {_cause(index, like, model.config.name)}"
                )
    sampler.forget()
    sampler.keep_to_servers_context()
    return max(gaps)


def _cause(probe: int, answered_like: int | None, model: str) -> str:
    if not probe:
        return f"it seems to serve another base model, revision or quantisation than {model}"
    if answered_like is None:
        return "it applies adapters differently; check its dtype, and that it adapts every linear layer"
    return "it answers with a stale adapter" if answered_like else "it does not apply the adapter"
