import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState

from selfplay.cluster.ranks import ALONE
from selfplay.config.sections import WarmStartConfig
from selfplay.learn.optimizer import Optimizer


def test_another_trainers_mixed_precision_in_this_process_changes_no_step():
    weights, gradient = torch.randn(2, 100, generator=torch.Generator().manual_seed(0))
    expected = Optimizer(weights, ALONE).step(weights, gradient, {}, WarmStartConfig())
    AcceleratorState._reset_state(reset_partial_state=True)
    Accelerator(mixed_precision="bf16", cpu=True)
    found = Optimizer(weights, ALONE).step(weights, gradient, {}, WarmStartConfig())
    torch.testing.assert_close(found, expected, atol=0, rtol=0)
