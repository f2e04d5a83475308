"""One step of the trainer that `launch/train.py` uses."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from measure import LORA_ALPHA, LORA_RANK, Setup
from script import Script, script_of, tokens_of
from transformers import AutoTokenizer
from workloads import Workload, make_game

from selfplay.arena.seating import seat_key
from selfplay.cluster.process import tuned
from selfplay.commands.compose.composition import compose_config
from selfplay.core.episode import Episode, TokenSet
from selfplay.league.schedule import Phase
from selfplay.lm.chat import ChatEncoder
from selfplay.lm.head import BANNED
from selfplay.lm.model import LanguageModel
from selfplay.lm.tree import PrefixTree
from selfplay.training.experiment import Experiment
from selfplay.training.trainer import Trainer


def experiment_of(workload: Workload, setup: Setup, game: Mapping[str, Any], overrides: Sequence[str]) -> Experiment:
    settings = {
        **game,
        "algorithm.entropy": 0,
        "algorithm.kl": workload.kl,
        "model.name": setup.model,
        "model.device": setup.device,
        "model.dtype": setup.dtype,
        "model.lora_rank": LORA_RANK,
        "model.lora_alpha": LORA_ALPHA,
        "schedule.groups": workload.groups,
        "schedule.group_size": workload.group_size,
        "sampling.max_tokens": workload.sampled,
    }
    return Experiment.read(compose_config("train", [*(f"{k}={v}" for k, v in settings.items()), *overrides]))


def trainer_of(workload: Workload, setup: Setup, overrides: Sequence[str]) -> Trainer:
    experiment = experiment_of(workload, setup, {"env": "kuhn"}, overrides)  # any game with the one policy
    game = make_game(workload, ChatEncoder(AutoTokenizer.from_pretrained(setup.model)))
    bots = dict.fromkeys(map(seat_key, range(game.seats - workload.bots, game.seats)), game.reference_bot)
    trainer = Trainer(replace(experiment, game=game, frozen=bots))
    model = model_of(trainer)
    model.masks[TokenSet.TEXT][list(model.chat.stop_tokens)] = BANNED  # as TRL's min_new_tokens: no reply ends early
    return trainer


def run_ours(workload: Workload, setup: Setup, overrides: Sequence[str] = ()) -> tuple[dict[str, Any], Script]:
    with tuned(setup.threads):
        trainer = trainer_of(workload, setup, overrides)
        figures, episodes = median_step(trainer, setup, workload)
    return figures, script_of(episodes, model_of(trainer).chat.end_of_turn)


def median_step(trainer: Trainer, setup: Setup, workload: Workload) -> tuple[dict[str, Any], list[Episode]]:
    steps = [_timed_step(trainer, setup, workload, seed) for seed in range(workload.steps)]
    figures, episodes = sorted(steps, key=lambda step: step[0]["s"])[len(steps) // 2]
    every_step = [{key: step[key] for key in ("s", "cpu_s", "floor_s")} for step, _ in steps]
    # The rate is as noisy as the step, so the floor is a median too, not that of one step.
    floor = {key: median(step[key] for step, _ in steps) for key in ("floor_s", "gflops")}
    return figures | floor | setup.memory() | {"steps": every_step}, episodes


def model_of(trainer: Trainer) -> LanguageModel:
    assert trainer.adapters is not None
    return trainer.adapters.model


def _timed_step(trainer: Trainer, setup: Setup, workload: Workload, seed: int) -> tuple[dict[str, Any], list[Episode]]:
    """Nothing cached outlives a step, because each one changes the adapter."""
    model = model_of(trainer)
    (policy,) = trainer.policies
    shape = model.width, max(layer.out_features for layer in model.lora.layers.values())
    rate_before = setup.matrix_rate(*shape)
    started, cpu_started = setup.clock(), time.process_time()
    episodes, metrics = trainer.step(Phase((policy,), 1), seed)
    seconds, cpu_seconds = setup.clock() - started, time.process_time() - cpu_started
    rate = (rate_before + setup.matrix_rate(*shape)) / 2
    step = metrics[policy]
    if step["no_signal_share"] or not step["grad_norm"]:
        raise RuntimeError(f"some of the work was skipped: {step}")
    script = script_of(episodes, model.chat.end_of_turn)
    distinct, flops = _arithmetic(script, model, free_text=workload.view is None)
    return {
        "s": seconds,
        "cpu_s": cpu_seconds,
        "sampling_s": step["sampling_seconds"],
        "update_s": seconds - step["sampling_seconds"],
        "tokens_computed": step["tokens_computed"],
        "longest_row": max(len(tokens_of(row)) for row in script),
        "distinct_tokens": distinct,
        "gflops": rate / 1e9,
        "floor_s": flops / rate,
    }, episodes


def _arithmetic(script: Script, model: LanguageModel, free_text: bool) -> tuple[int, float]:
    """The distinct tokens, and their FLOPs in the linear layers: a sampling pass, a forward and a backward pass."""
    distinct = len(PrefixTree([tokens_of(row)[:-1] for row in script]))
    body = sum(layer.weight.numel() for layer in model.lora.layers.values())
    sampled = sum(len(exchange.sampled) for row in script for exchange in row)
    head = model.network.get_output_embeddings().weight.numel() * sampled * free_text
    return distinct, 3 * 2 * (body * distinct + head)
