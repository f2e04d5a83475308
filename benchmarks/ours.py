"""One step of the trainer that `launch/train.py` uses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from measure import LORA_ALPHA, LORA_RANK, Setup
from script import Script, script_of, tokens_of
from transformers import AutoTokenizer
from workloads import POLICY, Workload, make_game

from selfplay.composition import compose_config
from selfplay.config import SamplingConfig
from selfplay.core.episode import Free
from selfplay.core.forms import Text
from selfplay.experiment import Experiment
from selfplay.league.schedule import Phase
from selfplay.lm.chat import ChatEncoder
from selfplay.lm.head import BANNED
from selfplay.lm.model import LanguageModel
from selfplay.lm.sampler import Request
from selfplay.lm.scoring import TokenBatch
from selfplay.lm.tree import PrefixTree
from selfplay.process import tuned
from selfplay.trainer import Trainer


def run_ours(workload: Workload, setup: Setup, overrides: Sequence[str] = ()) -> tuple[dict[str, Any], Script]:
    settings = {
        "env": "kuhn",  # any game with the one policy; it is replaced below
        "algorithm.entropy": 0,
        "model.name": setup.model,
        "model.device": setup.device,
        "model.dtype": setup.dtype,
        "model.lora_rank": LORA_RANK,
        "model.lora_alpha": LORA_ALPHA,
        "schedule.groups": workload.groups,
        "schedule.group_size": workload.group_size,
        "sampling.max_tokens": workload.sampled,
    }
    experiment = Experiment.read(compose_config("train", [*(f"{k}={v}" for k, v in settings.items()), *overrides]))
    with tuned(setup.threads):
        game = make_game(workload, ChatEncoder(AutoTokenizer.from_pretrained(setup.model)))
        trainer = Trainer(replace(experiment, game=game))
        model = trainer.model
        model.masks[Free.TEXT][model.chat.end_of_turn] = BANNED  # as TRL's min_new_tokens: no reply ends early
        width = model.network.config.hidden_size, max(layer.out_features for layer in model.lora.layers.values())
        _warm_up(trainer)
        rate_before = setup.matrix_rate(*width)
        started = setup.clock()
        episodes, metrics = trainer.step(Phase((POLICY,), 1), seed=0)
        seconds = setup.clock() - started
        rate = (rate_before + setup.matrix_rate(*width)) / 2
    step = metrics[POLICY]
    if step["no_signal_share"] or not step["grad_norm"]:
        raise RuntimeError(f"some of the work was skipped: {step}")
    script = script_of(episodes, model.chat.end_of_turn)
    distinct, flops = _arithmetic(script, model, free_text=workload.view is None)
    return {
        "s": seconds,
        "sampling_s": step["sampling_seconds"],
        "update_s": seconds - step["sampling_seconds"],
        "tokens_computed": step["tokens_computed"],
        "distinct_tokens": distinct,
        "gflops": rate / 1e9,
        "floor_s": flops / rate,
        **setup.memory(),
    }, script


def _warm_up(trainer: Trainer) -> None:
    """Pay what only a process's first step pays, above all the first touch of its memory. No result is kept."""
    tokens = trainer.model.config.chunk_tokens
    adapter = trainer.policies[POLICY].adapter
    traces = trainer.sampler.sample(adapter, [Request(tuple(range(100, 100 + tokens)), Text(2), 0)], SamplingConfig())
    trainer.sampler.predictor.forget()
    trainer.engine.gradient(adapter, TokenBatch(traces), lambda scores: scores.logprobs.sum())


def _arithmetic(script: Script, model: LanguageModel, free_text: bool) -> tuple[int, float]:
    """The distinct tokens, and their FLOPs in the linear layers: a sampling pass, a forward and a backward pass."""
    distinct = len(PrefixTree([tokens_of(row)[:-1] for row in script]))
    body = sum(layer.weight.numel() for layer in model.lora.layers.values())
    sampled = sum(len(exchange.sampled) for row in script for exchange in row)
    head = model.network.get_output_embeddings().weight.numel() * sampled * free_text
    return distinct, 3 * 2 * (body * distinct + head)
