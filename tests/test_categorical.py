import pytest
import torch

from selfplay.lm.head import BANNED
from selfplay.lm.sampling.categorical import sample_batch


def sparse_distributions(width, seed):
    generator = torch.Generator().manual_seed(seed)
    logits = 3 * torch.randn(5, width, generator=generator)
    banned = torch.rand(5, width, generator=generator) < torch.tensor([0, 0.5, 0.9, 0.999, 1])[:, None]
    banned[:, width // 2] = False
    return logits.masked_fill(banned, BANNED).log_softmax(1)


@pytest.mark.parametrize("width", [1, 7, 128, 129, 1000, 49152])
@pytest.mark.parametrize("seed", range(3))
def test_a_draw_is_the_token_at_its_quantile_and_never_a_banned_one(width, seed):
    logprobs = sparse_distributions(width, seed)
    points = torch.rand(5, 200, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    points[:, :2] = torch.tensor([0, 1 - 2**-53], dtype=torch.float64)
    tokens, found = sample_batch(logprobs, points.tolist()).unbind(1)
    assert torch.equal(found, logprobs.gather(1, tokens.long()).double())
    assert found.min() > BANNED / 2
    probabilities = logprobs.double().softmax(1)
    ends = probabilities.cumsum(1).gather(1, tokens.long())
    assert (points <= ends + 1e-6).all()
    assert (points >= ends - probabilities.gather(1, tokens.long()) - 1e-6).all()


def test_a_row_that_is_not_finite_says_so_and_spoils_no_other():
    logprobs = sparse_distributions(300, 0)
    whole = sample_batch(logprobs, [[0.3]] * 5)
    logprobs[2] = torch.nan
    drawn = sample_batch(logprobs, [[0.3]] * 5)
    assert drawn[2, 1].isnan().all()
    assert torch.equal(drawn[[0, 1, 3, 4]], whole[[0, 1, 3, 4]])
