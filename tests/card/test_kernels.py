"""Sizes at which the CUDA kernels change their way of working. test_ops.py has the small ones."""

import pytest
import torch
import torch.nn.functional as F
from matching import distance
from test_ops import DTYPES, assert_agree, randn

from lambent import ops
from lambent.optim import LAMB

pytestmark = pytest.mark.card


@pytest.mark.parametrize(
    ("rows", "width"),
    [(9000, 5), (1100, 1030), (3, 6100)],
    ids=["many rows for a block", "several rounds", "sums too wide for shared memory"],
)
def test_norm(rows, width):
    assert_agree(
        lambda x, w, b: ops.layer_norm(x, w, b),
        lambda x, w, b: F.layer_norm(x, (width,), w, b),
        [randn(rows, width), randn(width), randn(width)],
    )


@pytest.mark.parametrize(("rows", "width"), [(9000, 6), (5, 2 * 3001)])
def test_activation(rows, width):
    def oracle(x, bias):
        gate, up = (x + bias).chunk(2, -1)
        return F.silu(gate) * up

    assert_agree(ops.swiglu, oracle, [randn(rows, width), randn(width)])


@DTYPES
def test_cross_entropy_over_a_real_vocabulary(dtype):
    """The weight's gradient shows each logit's. That of x would test the vendor's long sum."""
    x, labels = torch.randn(5, 8).to(dtype), torch.tensor([0, 50256, 2047, 2048, 25001])
    assert_agree(
        lambda w: 1024 * ops.linear_cross_entropy(x, w, labels),
        lambda w: 1024 * F.cross_entropy(x.double() @ w.T, labels),
        [randn(50257, 8, dtype=dtype)],
    )


def test_lamb_on_many_tensors_of_any_size_and_alignment(device):
    sizes = [0, 1, 16384, 0, 16385, 5_000_001, *range(70), 0]
    flat, slopes = torch.randn(2, sum(sizes), device="cpu")
    results = []
    for where in (device, "cpu"):
        weights = flat.to(where, copy=True)
        parameters = [torch.nn.Parameter(part) for part in weights.split(sizes)]
        for parameter, slope in zip(parameters, slopes.to(where).split(sizes), strict=True):
            parameter.grad = slope
        LAMB(parameters, 0.1, max_grad_norm=1.0).step()
        results.append((weights.cpu() - flat).split(sizes))
    assert max(map(distance, *results)) < 1e-4
