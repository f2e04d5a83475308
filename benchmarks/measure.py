"""What both sides of the benchmark share: the settings, the clock and the memory gauge."""

import multiprocessing
import resource
import sys
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn.functional import linear

from selfplay.config.sections import TINY, ModelConfig
from selfplay.lm.kernels.bfloat16 import cpu_has_bfloat16, packed
from selfplay.lm.kernels.blas import multiply

LORA_RANK, LORA_ALPHA = 8, 16


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call in a fresh process, so that caches start empty and peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ArgumentTypeError("it must be at least 1")
    return number


@dataclass(frozen=True)
class Setup:
    model: str
    device: str
    threads: int
    precision: str | None = None
    rate_seconds: float = 1.0

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub id or a folder")
        parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
        parser.add_argument("--dtype", choices=["float32", "bfloat16"], help="by default, the machine's faster one")
        parser.add_argument("--threads", type=positive, default=torch.get_num_threads())

    @classmethod
    def from_arguments(cls, arguments: Namespace) -> "Setup":
        from selfplay.lm.loading import pretrained_config

        if arguments.device == "cuda" and not torch.cuda.is_available():
            raise SystemExit("--device cuda: torch sees no CUDA device")
        if arguments.model == TINY:
            raise SystemExit("--model takes a hub id or a folder. The workloads' words are too many tokens for tiny")
        pretrained_config(ModelConfig(name=arguments.model))  # so that a wrong name fails before any process starts
        return cls(arguments.model, arguments.device, arguments.threads, arguments.dtype)

    @property
    def dtype(self) -> str:
        """Where the processor multiplies in bfloat16, both sides are faster in it."""
        return self.precision or ("bfloat16" if self.device != "cpu" or cpu_has_bfloat16() else "float32")

    def clock(self) -> float:
        if self.device != "cpu":
            torch.cuda.synchronize()
        return time.perf_counter()

    def memory(self) -> dict[str, float]:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return {"rss_mb": peak} | (
            {} if self.device == "cpu" else {"gpu_mb": torch.cuda.max_memory_allocated() / 2**20}
        )

    def matrix_rate(self, width: int, inner: int) -> float:
        """FLOP/s of the fastest product in the shape of the model's widest layer, on 1,024 tokens."""
        rows, weight = (torch.randn(n, width).to(self.device, getattr(torch, self.dtype)) for n in (1024, inner))
        products = [partial(linear, rows, weight), partial(multiply, rows, weight)]
        if (self.device, self.dtype) == ("cpu", "bfloat16") and cpu_has_bfloat16():
            products[1] = partial(torch.ops.mkldnn._linear_pointwise, rows, packed(weight), None, "none", [], "")
        return 2 * rows.numel() * inner * max(map(self._calls_a_second, products))

    def _calls_a_second(self, product: Callable[[], object]) -> float:
        product()
        calls, started = 0, self.clock()
        while (seconds := self.clock() - started) < self.rate_seconds / 2:
            for _ in range(20):
                product()
            calls += 20
        return calls / seconds
