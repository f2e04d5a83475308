"""One step of TRL's GRPOTrainer on the same tokens, with a hand-written multi-turn rollout."""

import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from inspect import signature
from random import Random
from statistics import median
from typing import Any

import torch
from datasets import Dataset
from measure import LORA_ALPHA, LORA_RANK, Setup
from peft import LoraConfig
from script import Exchange, Script, tokens_of
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    ContinuousBatchingConfig,
    DynamicCache,
    GenerationConfig,
    PrinterCallback,
    TrainerCallback,
)
from trl import GRPOConfig, GRPOTrainer

from selfplay.cluster.process import tuned

PAGE_TOKENS = 32
BATCH_TOKENS = {"cpu": 256, "cuda": 4096}
"""Continuous batching masks every token of a batch against every key in it, so on a CPU larger batches are slower."""

Times = defaultdict[str, list[float]]
Rows = list[list[int]]
Rollout = Callable[[Sequence[int], Rows, Sequence[int]], Rows]
"""Samples so many new tokens for the contexts of some rows."""


def _named(function: Callable[..., Any], value: object, *names: str) -> dict[str, Any]:
    """Give a value the first name that the function takes. A cluster's image may have an older `transformers`."""
    return next(({name: value} for name in names if name in signature(function).parameters), {})


def batching(pages: int, device: str) -> dict[str, Any]:
    page = _named(ContinuousBatchingConfig, PAGE_TOKENS, "page_size", "block_size")
    return page | {"num_blocks": pages, "max_batch_tokens": BATCH_TOKENS[device]}


def _sampling(tokens: int) -> GenerationConfig:
    return GenerationConfig(do_sample=True, top_k=0, max_new_tokens=tokens, eos_token_id=-1, pad_token_id=0)


def _left_padded(contexts: Rows, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    width = max(map(len, contexts))
    ids = torch.tensor([[-1] * (width - len(row)) + row for row in contexts], device=device)
    return ids.clamp(min=0), (ids >= 0).long()


def generate_rollout(model: Any, script: Script) -> Rollout:
    """One batched `generate` a turn, as TRL's users write it."""

    def sample(rows: Sequence[int], contexts: Rows, counts: Sequence[int]) -> Rows:
        ids, mask = _left_padded(contexts, model.device)
        output = model.generate(input_ids=ids, attention_mask=mask, generation_config=_sampling(max(counts)))
        return output[:, ids.shape[1] :].tolist()

    return sample


def drain(manager: Any, contexts: Rows, counts: Sequence[int]) -> dict[str, Any]:
    """Run continuous batching's loop in this thread, on requests that are all queued, and return outputs in order.

    In a thread of its own, as under `generate_batch`, it races with the queueing, and starts a second team of OpenMP
    threads on the same cores.
    """
    status = manager.background_thread_status
    status.clear()
    names = [manager.add_request(ids, max_new_tokens=count) for ids, count in zip(contexts, counts, strict=True)]
    status.request_stop(status.FLUSH_AND_STOP, 0)
    manager._run_generation_loop(**_named(manager._run_generation_loop, True, "use_inference_mode"))
    outputs = {output.request_id: output for output in iter(manager.get_result, None)}
    return {name: outputs[name] for name in names}


def continuous_rollout(model: Any, script: Script) -> Rollout:
    """Continuous batching: no padding, and one manager for the step, so that pages are shared across turns."""
    pages = sum(len(tokens_of(row)) // PAGE_TOKENS + 3 for row in script)
    settings = ContinuousBatchingConfig(**batching(2 * pages, model.device.type))
    manager = model.init_continuous_batching(_sampling(1), settings)

    def sample(rows: Sequence[int], contexts: Rows, counts: Sequence[int]) -> Rows:
        return [output.generated_tokens for output in drain(manager, contexts, counts).values()]

    return sample


def recorded_rollout(model: Any, script: Script) -> Rollout:
    """Our own tokens, at no cost, so that an update can be timed alone."""
    replies = [iter(exchange.sampled for exchange in row) for row in script]
    return lambda rows, contexts, counts: [list(next(replies[row])) for row in rows]


def cached_rollout(model: Any, script: Script) -> Rollout:
    """Hand-tuned: each row keeps its keys and values between turns, so `generate` computes only what is new."""
    kept: dict[int, list[tuple[torch.Tensor, torch.Tensor]]] = {}

    def sample(rows: Sequence[int], contexts: Rows, counts: Sequence[int]) -> Rows:
        known = [kept[row][0][0].shape[1] if row in kept else 0 for row in rows]
        ids, mask = _left_padded([context[done:] for context, done in zip(contexts, known, strict=True)], model.device)
        cache, longest = DynamicCache(), max(known)
        if longest:
            old_ids, old_mask = _left_padded([c[:done] for c, done in zip(contexts, known, strict=True)], model.device)
            ids, mask = torch.cat([old_ids, ids], 1), torch.cat([old_mask, mask], 1)
            for layer, (like, _) in enumerate(next(iter(kept.values()))):
                both = like.new_zeros(2, len(rows), like.shape[0], longest, like.shape[2])
                for place, row in enumerate(rows):
                    if known[place]:
                        both[0, place, :, -known[place] :], both[1, place, :, -known[place] :] = kept[row][layer]
                cache.update(both[0], both[1], layer)
        output = model.generate(
            input_ids=ids, attention_mask=mask, cache=cache, generation_config=_sampling(max(counts))
        )
        for place, row in enumerate(rows):
            real = torch.cat([mask[place], mask.new_ones(counts[place] - 1)]).nonzero()[:, 0]
            kept[row] = [(layer.keys[place][:, real], layer.values[place][:, real]) for layer in cache.layers]
        return output[:, ids.shape[1] :].tolist()

    return sample


def vllm_rollout(generation: Any) -> Rollout:
    """TRL's own vLLM engine, beside the trainer on its GPU. TRL sends it the new weights before each rollout."""

    def sample(rows: Sequence[int], contexts: Rows, counts: Sequence[int]) -> Rows:
        generation.max_completion_length = max(counts)
        return generation.generate(contexts, None, 1)[1]

    return sample


ROLLOUTS = {"generate": generate_rollout, "continuous": continuous_rollout, "cached": cached_rollout}


@torch.no_grad()
def play(model: Any, script: Script, rollout: str) -> dict[str, Any]:
    model.eval()
    try:
        return _play(script, ROLLOUTS.get(rollout, recorded_rollout)(model, script))
    finally:
        model.train()


def _play(script: Script, sample: Rollout) -> dict[str, Any]:
    tokens: Rows = [[] for _ in script]
    masks: Rows = [[] for _ in script]
    for turn in sorted({exchange.turn for row in script for exchange in row}):
        due = {index: exchange for index, row in enumerate(script) for exchange in row if exchange.turn == turn}
        for index, exchange in due.items():
            tokens[index] += exchange.observed
        counts = [len(exchange.sampled) for exchange in due.values()]
        replies = sample(list(due), [tokens[index] for index in due], counts)
        for (index, exchange), count, reply in zip(due.items(), counts, replies, strict=True):
            if len(reply) < count:
                raise RuntimeError("the rollout returned too few tokens")
            tokens[index] += reply[:count]
            masks[index] += [0] * len(exchange.observed) + [1] * count
    starts = [len(row[0].observed) for row in script]
    return {
        "prompt_ids": [row[:start] for row, start in zip(tokens, starts, strict=True)],
        "completion_ids": [row[start:] for row, start in zip(tokens, starts, strict=True)],
        "env_mask": [row[start:] for row, start in zip(masks, starts, strict=True)],
        "logprobs": None,  # with one update a batch, TRL does not read them
    }


def warm_up(model: Any, rollout: str, rows: int, tokens: int) -> None:
    """Keep what only a first step pays out of TRL's time: one short rollout, and one pass of the update's size."""
    play(model, [[Exchange(0, (100, 101), (0, 0))]], rollout)
    if rows:
        ids = torch.full((rows, tokens), 100, device=model.device)
        model(input_ids=ids, logits_to_keep=2).logits.sum().backward()
        model.zero_grad()


def grpo_trainer(setup: Setup, times: Times, task: dict[str, Any], **settings: Any) -> Any:
    """Build a trainer that adds each step's times to `times`. The rollout must add its own, as `sampling_s`."""
    os.environ["TRL_EXPERIMENTAL_SILENCE"] = "1"

    class Stopwatch(TrainerCallback):
        def on_step_begin(self, *arguments: Any, **options: Any) -> None:
            self.started = setup.clock(), time.process_time()

        def on_step_end(self, *arguments: Any, **options: Any) -> None:
            times["s"].append(setup.clock() - self.started[0])
            times["cpu_s"].append(time.process_time() - self.started[1])
            times["update_s"].append(times["s"][-1] - times["sampling_s"][-1])

    trainer = GRPOTrainer(
        model=AutoModelForCausalLM.from_pretrained(setup.model, dtype=getattr(torch, setup.dtype)),
        peft_config=LoraConfig(r=LORA_RANK, lora_alpha=LORA_ALPHA, target_modules="all-linear", task_type="CAUSAL_LM"),
        callbacks=[Stopwatch()],
        args=GRPOConfig(
            bf16=setup.dtype == "bfloat16",
            use_cpu=setup.device == "cpu",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            vllm_importance_sampling_correction=False,
            **_named(
                GRPOConfig, False, "activation_checkpointing", "gradient_checkpointing"
            ),  # on, it is a third slower
            **settings,
        ),
        **task,
    )
    trainer.remove_callback(PrinterCallback)
    return trainer


def train(trainer: Any) -> None:
    trainer.train()
    if not any(weight.any() for name, weight in trainer.model.named_parameters() if "lora_B" in name):
        raise RuntimeError("TRL's step did not change the adapter")


def run_trl(
    script: Script, setup: Setup, rollout: str, micro_batch: int, kl: float = 0.0, repeats: int = 1
) -> dict[str, Any]:
    """Return the median of each time over so many steps. With a micro-batch of 0, only the rollout is timed."""
    with_update, micro_batch = micro_batch > 0, max(micro_batch, 1)
    script = script[: len(script) - len(script) % max(micro_batch, 2)]  # TRL needs whole batches; the rest is a gift
    times = Times(list)
    served = rollout == "vllm"
    engine = {"use_vllm": True, "vllm_mode": "colocate", "generation_kwargs": {"ignore_eos": True}} if served else {}

    def rollout_func(prompts: list[str], trainer: Any) -> dict[str, Any]:
        started = setup.clock()
        rows = _play(script, vllm_rollout(trainer.vllm_generation)) if served else play(trainer.model, script, rollout)
        times["sampling_s"].append(setup.clock() - started)
        return rows

    def reward(completions: list[str], **_: Any) -> list[float]:
        return [Random(index).random() for index in range(len(completions))]

    with tuned(setup.threads), tempfile.TemporaryDirectory() as folder:  # TRL gets our allocator settings too
        task = {
            "processing_class": AutoTokenizer.from_pretrained(setup.model),
            "reward_funcs": reward,
            "rollout_func": rollout_func,
            "train_dataset": Dataset.from_dict({"prompt": [""] * (len(script) // 2)}),
        }
        trainer = grpo_trainer(
            setup,
            times,
            task,
            output_dir=folder,
            max_steps=repeats,
            beta=kl,
            num_generations=2,
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=len(script) // micro_batch,
            **engine,
        )
        longest = max(len(tokens_of(row)) for row in script)
        warm_up(trainer.model, "generate" if served else rollout, micro_batch * with_update, longest)
        if with_update:
            train(trainer)
        else:
            for _ in range(repeats):
                rollout_func([], trainer)
    medians = {key: median(values) for key, values in times.items()}
    return {"rollout": rollout, "micro_batch": micro_batch * with_update, **medians, "repeats": times, **setup.memory()}
