"""What both sides of the benchmark share: the settings, the clock and the memory gauge."""

import resource
import sys
import time
from dataclasses import dataclass, replace

import torch

LORA_RANK, LORA_ALPHA = 8, 16


@dataclass(frozen=True)
class Setup:
    model: str
    device: str
    threads: int
    precision: str | None = None

    @property
    def dtype(self) -> str:
        return self.precision or ("float32" if self.device == "cpu" else "bfloat16")

    def for_trl(self) -> "Setup":
        """Where the processor multiplies in bfloat16, that is TRL's faster precision. Ours is still float32."""
        native = torch.cpu.get_capabilities()
        if self.precision is None and any(native.get(flag) for flag in ("avx512_bf16", "amx_bf16", "bf16")):
            return replace(self, precision="bfloat16")
        return self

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
        """FLOP/s of a product in the shape of the model's widest layer, on 1,024 tokens, over two seconds."""
        rows, weight = (torch.randn(n, width).to(self.device, getattr(torch, self.dtype)) for n in (1024, inner))
        torch.nn.functional.linear(rows, weight)
        products, started = 0, self.clock()
        while (seconds := self.clock() - started) < 2:
            for _ in range(20):
                torch.nn.functional.linear(rows, weight)
            products += 20
        return products * 2 * rows.numel() * inner / seconds
