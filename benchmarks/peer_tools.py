"""Steps of TRL's GRPOTrainer on the `tools` workload, through its own `environment_factory` and tool loop."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from statistics import median
from typing import Any
from unittest.mock import patch

import torch
from datasets import Dataset
from helpdesk import Helpdesk, rows, schemas
from measure import Setup
from peer import PAGE_TOKENS, Times, batching, drain, grpo_trainer, train, warm_up
from steering import CALLS, Steering, Work, template_file, work_of
from transformers import AutoTokenizer, LogitsProcessorList
from transformers.generation.continuous_batching.requests import RequestState
from workloads import Workload

from selfplay.cluster.process import tuned


@contextmanager
def _steered(model: Any, steering: Steering) -> Iterator[None]:
    """Steer both of TRL's ways to sample: `generate` and continuous batching."""
    real_generate, real_update = model.generate, RequestState.update_and_check_completion

    def generate(input_ids: torch.Tensor, attention_mask: torch.Tensor, **options: Any) -> Any:
        replies = [steering.reply(ids[mask > 0].tolist()) for ids, mask in zip(input_ids, attention_mask, strict=True)]

        def steer(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            offset = ids.shape[1] - input_ids.shape[1]
            scores[range(len(replies)), [reply[min(offset, len(reply) - 1)] for reply in replies]] = 1e4
            return scores

        processors = LogitsProcessorList([steer])
        return real_generate(input_ids=input_ids, attention_mask=attention_mask, logits_processor=processors, **options)

    def update(request: Any, drawn: int, logprob: float | None) -> bool:
        if not request.generated_tokens:
            request.steered = steering.reply(request.initial_tokens)
        return real_update(request, request.steered[len(request.generated_tokens)], logprob)

    with patch.object(model, "generate", generate), patch.object(RequestState, "update_and_check_completion", update):
        yield


@contextmanager
def _kept_cache(trainer: Any) -> Iterator[None]:
    """Hand-tuned: one manager serves a step's turns, where TRL starts one a turn and so computes each prompt again."""
    model = trainer.model
    manager = model.init_continuous_batching(trainer.generation_config, trainer.continuous_batching_config)

    def generate_batch(prompts: list[list[int]], **_: Any) -> dict[str, Any]:
        model.eval()
        return drain(manager, prompts, [trainer.max_completion_length] * len(prompts))

    with patch.object(model, "generate_batch", generate_batch):
        yield


def run_trl_tools(workload: Workload, setup: Setup, rollout: str, micro_batch: int, repeats: int = 1) -> dict[str, Any]:
    """Return the median of each time over so many steps. With a micro-batch of 0, only the rollout is timed."""
    matches, times, works = workload.groups * workload.group_size, Times(list), []
    tokenizer = AutoTokenizer.from_pretrained(setup.model)
    tokenizer.chat_template = template_file().read_text()
    steering, data = Steering(tokenizer), rows(count=workload.groups * repeats)
    prompt = tokenizer.apply_chat_template(data[0]["prompt"], tools=schemas(), return_dict=False)
    completion = (CALLS + 1) * 2 * workload.sampled  # ample for the replies and the results
    pages = matches * ((len(prompt) + completion) // PAGE_TOKENS + 1)

    with tuned(setup.threads), tempfile.TemporaryDirectory() as folder:
        trainer = grpo_trainer(
            setup,
            times,
            {"processing_class": tokenizer, "environment_factory": Helpdesk, "train_dataset": Dataset.from_list(data)},
            output_dir=folder,
            max_steps=repeats,
            beta=workload.kl,
            num_generations=workload.group_size,
            per_device_train_batch_size=micro_batch or 1,
            gradient_accumulation_steps=matches // (micro_batch or 1),
            max_completion_length=completion,
            use_transformers_continuous_batching=rollout != "generate",
            transformers_continuous_batching_config=batching(pages, setup.device),
        )
        real_rollout = trainer._generate_and_score_completions

        def timed_rollout(inputs: list[dict[str, Any]]) -> dict[str, Any]:
            started = setup.clock()
            with _steered(trainer.model, steering), _kept_cache(trainer) if rollout == "cached" else nullcontext():
                batch = real_rollout(inputs)
            times["sampling_s"].append(setup.clock() - started)
            works.append(_work(tokenizer, batch))
            return batch

        trainer._generate_and_score_completions = timed_rollout
        warm_up(trainer.model, "generate" if rollout == "generate" else "continuous", micro_batch, len(prompt))
        if micro_batch:
            train(trainer)
        else:
            for step in range(repeats):
                timed_rollout([row for row in data[step::repeats] for _ in range(workload.group_size)])
    medians = {key: median(values) for key, values in times.items()}
    settings = {"rollout": rollout, "micro_batch": micro_batch}
    return {**settings, **medians, "work": works[0], "repeats": times, **setup.memory()}


def _work(tokenizer: Any, batch: dict[str, Any]) -> Work:
    if not batch["advantages"].all():
        raise RuntimeError("one of TRL's matches has no advantage")
    ids, mask = (torch.cat([batch[f"prompt_{key}"], batch[f"completion_{key}"]], 1) for key in ("ids", "mask"))
    sampled = int((batch["completion_mask"] * batch["tool_mask"]).sum())
    whole = [tuple(row[real > 0].tolist()) for row, real in zip(ids, mask, strict=True)]
    return work_of(tokenizer, whole, sampled, sampled)
