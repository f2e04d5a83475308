"""DeepSpeed's ZeRO: each rank holds a shard of the optimizer's state and, at stage 3, of the frozen layers."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from enum import IntEnum
from typing import Any

import deepspeed
import torch
from accelerate import DeepSpeedPlugin, InitProcessGroupKwargs
from deepspeed.utils import safe_get_full_fp32_param, set_z3_leaf_modules
from torch import nn
from transformers.integrations.deepspeed import unset_hf_deepspeed_config
from trl.models.utils import add_hooks, remove_hooks

from selfplay.cluster.ranks import Ranks, WorkRequest
from selfplay.learn.optimizer import Moments, Optimizer
from selfplay.lm.model import LanguageModel
from selfplay.support.errors import SelfplayError

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # on a CPU it would be compiled first, for minutes
logging.getLogger("DeepSpeed").setLevel(logging.ERROR)


def _config(stage: int, bucket: int) -> dict[str, Any]:
    zero = {"stage": stage, "stage3_param_persistence_threshold": 0, "reduce_bucket_size": bucket}
    return {"train_micro_batch_size_per_gpu": 1, "gradient_accumulation_steps": 1, "zero_optimization": zero}


class ZeroOptimizer(Optimizer):
    def __init__(self, like: torch.Tensor, ranks: Ranks, stage: int) -> None:
        self._stage, self._size = stage, like.numel()
        super().__init__(like, ranks)
        unset_hf_deepspeed_config()  # or the next job of a sweep would load its model already sharded
        zero = self._module.optimizer
        (self._fp32_shard,) = zero.fp32_partitioned_groups_flat if stage == 3 else zero.single_partition_of_fp32_groups

    def _options(self, like: torch.Tensor) -> dict[str, Any]:
        # The default buckets take gigabytes, and there is only the one tensor.
        plugin = DeepSpeedPlugin(hf_ds_config=_config(self._stage, 2 * like.numel()), zero3_init_flag=False)
        # Without a named backend, every CPU rank believes that it is alone.
        backend = InitProcessGroupKwargs(backend=torch.distributed.get_backend())
        return {"deepspeed_plugin": plugin, "kwargs_handlers": [backend]}

    def _apply(
        self, loss: torch.Tensor, weights: torch.Tensor, moments: Moments, max_norm: float
    ) -> tuple[float, torch.Tensor]:
        self._fp32_shard.data.copy_(self._shard_of(weights))  # DeepSpeed's setter needs a size that the ranks divide
        self._adam.state[self._fp32_shard] = moments
        self._module.optimizer.clip_grad = max_norm
        self._accelerator.backward(loss)  # which also clips and steps
        norm = math.inf if self._module.optimizer.overflow else float(self._module.get_global_grad_norm())
        return norm, safe_get_full_fp32_param(self._weights).clone()

    def whole(self, moments: Moments) -> Moments:
        parts = self._ranks.gather({name: tensor.cpu() for name, tensor in moments.items()})
        return {
            name: torch.cat([part[name] for part in parts])[: self._size] if tensor.dim() else tensor
            for name, tensor in moments.items()
        }

    def shard(self, moments: Moments) -> Moments:
        return super().shard({name: self._shard_of(whole) if whole.dim() else whole for name, whole in moments.items()})

    def _shard_of(self, whole: torch.Tensor) -> torch.Tensor:
        size = self._fp32_shard.numel()
        return nn.functional.pad(whole, (0, size * self._ranks.size - len(whole))).split(size)[self._ranks.rank]


class _Pass(IntEnum):
    TRAINING = 1
    FORWARD = 2


class _Layers(nn.ModuleList):
    def forward(self, run: Callable[[], torch.Tensor]) -> torch.Tensor:
        return run()


class ShardedLayers:
    """The model's decoder layers under ZeRO-3, partitioned over the ranks during an update.

    In between they are whole, for sampling, unless they are `resident`: then they are never whole on any rank.
    They have an engine of their own, without an optimizer, so that they can be bfloat16 beside float32 adapters.
    """

    def __init__(self, model: LanguageModel, ranks: Ranks, resident: bool = False) -> None:
        self._model, self._ranks, self._resident = model, ranks, resident
        names = model.network._no_split_modules or ()
        self._layers = _Layers(module for module in model.network.modules() if type(module).__name__ in names)
        if not self._layers:
            raise SelfplayError(f"distributed=zero3: {model.config.name} does not name its layers; use zero2")
        # A layer is fetched as one, so that ranks agree even where their tokens reach different experts.
        set_z3_leaf_modules(self._layers, list({type(layer) for layer in self._layers}))
        largest = max(sum(weight.numel() for weight in layer.parameters()) for layer in self._layers)
        config = _config(3, largest) | {"bf16": {"enabled": model.dtype == torch.bfloat16}}
        config["zero_optimization"] |= {"stage3_max_reuse_distance": 0, "stage3_prefetch_bucket_size": largest}
        if resident:  # each weight goes to the device and is partitioned there, one after the other
            ranks.gather(None)  # a rank that could not load says so here
            deepspeed.zero.Init(self._layers, config_dict_or_path=config, dtype=model.dtype)
        self._engine = deepspeed.initialize(model=self._layers, config=config)[0]
        self._gathered, self._local_pass = ExitStack(), model.run_pass
        self._dummy_pass: Callable[[], object] = lambda: model.plain_logits((0,), [0])
        if resident:
            self._synchronise_passes()
        else:
            self._gather()

    def _gather(self) -> None:
        self._engine.optimizer.partition_all_parameters()
        remove_hooks(self._engine)
        for layer in self._layers:
            self._gathered.enter_context(deepspeed.zero.GatheredParameters(list(layer.parameters())))
        self._model.run_pass, self._ranks.on_work_request = self._local_pass, None

    def _synchronise_passes(self) -> None:
        """Make every later pass collective. A rank that has no pass of that kind runs a dummy one."""
        self._model.run_pass, self._ranks.on_work_request = self._synchronised_pass, self._run_dummy_pass

    def _synchronised_pass(self, run: Callable[[], torch.Tensor]) -> torch.Tensor:
        self._ranks.gather(WorkRequest(_Pass.TRAINING if torch.is_grad_enabled() else _Pass.FORWARD))
        return self._layers(run)

    def _run_dummy_pass(self, kind: int) -> None:
        self._model.run_pass = self._layers
        with torch.set_grad_enabled(kind == _Pass.TRAINING):
            self._dummy_pass()
        self._model.run_pass = self._synchronised_pass

    @contextmanager
    def partitioned(self, dummy_pass: Callable[[], None]) -> Iterator[None]:
        """Keep the layers partitioned for training. With gradients on, `dummy_pass` must reach every layer."""
        if not self._resident:
            self._gathered.close()
            add_hooks(self._engine)
            self._synchronise_passes()
        forward_only, self._dummy_pass = self._dummy_pass, dummy_pass
        yield
        self._ranks.gather(None)
        self._dummy_pass = forward_only
        if self._resident:
            self._engine.optimizer.partition_all_parameters()
        else:
            self._gather()
