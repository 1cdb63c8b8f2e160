"""Attention alone, forward and backward, against scaled_dot_product_attention."""

from collections.abc import Callable
from functools import partial

import torch
from timing import Machine, heading, row
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

import lambent

# batch, heads, key heads, length, width, causal, dropout
_SHAPES = [
    (2, 12, 12, 1024, 64, True, 0.0),
    (2, 12, 12, 1024, 64, True, 0.1),
    (2, 9, 3, 1024, 64, True, 0.0),
    (16, 12, 12, 128, 64, False, 0.0),
    (1, 8, 2, 8192, 128, True, 0.0),
    (3, 5, 5, 777, 80, False, 0.0),
]


def _forward_and_backward(
    attend: Callable[..., Tensor], inputs: list[Tensor], given: Tensor
) -> None:
    torch.autograd.grad(attend(*inputs), inputs, given)


def run(machine: Machine, rounds: int) -> None:
    heading(
        "Attention, forward and backward",
        [
            "Batch x heads/key heads x length x width",
            "Mask",
            "Dropout",
            "ms",
            "PyTorch's ms",
            "Speed-up",
            "Share of the matrix rate",
        ],
    )
    for batch, heads, key_heads, length, width, causal, dropout in _SHAPES:
        q, k, v, given = (
            torch.randn(batch, length, count, width, dtype=machine.dtype)
            .transpose(1, 2)
            .requires_grad_()
            for count in (heads, key_heads, key_heads, heads)
        )
        forms = {
            "ours": partial(lambent.ops.attention, causal=causal, dropout=dropout),
            "torch": partial(
                scaled_dot_product_attention,
                is_causal=causal,
                dropout_p=dropout,
                enable_gqa=heads != key_heads,
            ),
        }
        tasks = {
            name: partial(_forward_and_backward, form, [q, k, v], given)
            for name, form in forms.items()
        }
        seconds, rate = machine.beside_product(tasks, 2 * rounds)
        needed = 12 * batch * heads * length**2 * width / (2 if causal else 1)
        ours, theirs = seconds["ours"], seconds["torch"]
        row(
            [
                f"{batch} x {heads}/{key_heads} x {length} x {width}",
                "causal" if causal else "none",
                f"{dropout:g}",
                f"{ours * 1e3:.1f}",
                f"{theirs * 1e3:.1f}",
                f"{theirs / ours:.2f}x",
                f"{needed / ours / rate:.0%}",
            ]
        )
