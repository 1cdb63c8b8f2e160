"""Fused, differentiable operations. They are also torch.ops.lambent.*."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from lambent import op_shapes
from lambent.native import core

op_shapes.register()

_ops = torch.ops.lambent


def _seed(dropout: float, seed: int | None) -> Tensor | None:
    """Without one, it comes from torch's generator, so that torch.manual_seed governs it."""
    if not dropout:
        return None
    if seed is None:
        return torch.randint(2**63 - 1, (), device="cpu")
    return torch.tensor(seed, device="cpu")


def _over_ranks(operator: Any, *arguments: Any) -> Any:
    """Collectives stay outside compiled graphs."""
    call = torch.compiler.disable(operator.__call__) if torch.compiler.is_compiling() else operator
    return call(*arguments)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = True,
    dropout: float = 0.0,
    group: ProcessGroup | None = None,
    *,
    mode: str = "auto",
    scale: float | None = None,
    window: int = 0,
    documents: Sequence[int] | Tensor = (),
    seed: int | None = None,
    return_lse: bool = False,
) -> Any:
    """softmax(scale q k') v on [batch, heads, length, width], in memory linear in the length.

    k and v may have fewer heads, and another length: the last query then stands at the last key.
    `window` hides keys that many positions away or more. `documents` lists where packed documents
    start among the batch * length tokens. `return_lse` adds the log-sum-exp of the scores.

    With a `group`, each rank passes the next stretch of every sequence, of any length, and gets
    its stretch of the result. `documents` is then about whole sequences, and `mode` is "auto",
    "ring" or "ulysses". All ranks must call it, and run its backward pass.
    """
    starts = torch.as_tensor(documents, device="cpu") if len(documents) else None
    arguments = q, k, v, causal, dropout, scale, window, starts, _seed(dropout, seed)
    if group is None:
        out, lse = _ops.attention(*arguments)
    else:
        out, lse = _over_ranks(_ops.split_attention, *arguments, group.group_name, mode, return_lse)
    return (out, lse) if return_lse else out


def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    dropout: float = 0.0,
    seed: int | None = None,
) -> Any:
    """Normalises dropout(x) over its last dim. With a residual, returns (norm of the sum, sum)."""
    out, total = _ops.norm(x, residual, weight, bias, True, eps, dropout, _seed(dropout, seed))
    return out if residual is None else (out, total)


def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    eps: float = 1e-6,
    *,
    residual: Tensor | None = None,
    dropout: float = 0.0,
    seed: int | None = None,
) -> Any:
    """As layer_norm, without the mean."""
    out, total = _ops.norm(x, residual, weight, None, False, eps, dropout, _seed(dropout, seed))
    return out if residual is None else (out, total)


def bias_activation(x: Tensor, bias: Tensor | None = None, activation: str = "gelu") -> Any:
    """f(x + bias), for gelu, gelu_tanh, relu or silu."""
    return _ops.activate(x, bias, activation, False)


def swiglu(x: Tensor, bias: Tensor | None = None) -> Any:
    """silu(first half) * second half, of the last dim of x + bias."""
    return _ops.activate(x, bias, "silu", True)


def rotary(x: Tensor, cos: Tensor, sin: Tensor, neighbours: bool = False) -> Any:
    """Rotary positions on [batch, heads, length, width]. cos and sin end in [length, width / 2]."""
    return _ops.rotary(x, cos, sin, neighbours)


def linear_cross_entropy(
    x: Tensor, weight: Tensor, labels: Tensor, ignore_index: int = -100
) -> Any:
    """cross_entropy(x @ weight.T, labels), without ever holding all the logits."""
    return _ops.linear_cross_entropy(x, weight, labels, ignore_index)


def grid_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, row: ProcessGroup, column: ProcessGroup
) -> Any:
    """x @ weight.T + bias, where `row` is the C ranks with these tokens and `column` the other R.

    x is [..., in / C], weight [out / C, in / R], and bias [out / C]. See lambent.nn.Linear2d.
    """
    return _over_ranks(_ops.grid_linear, x, weight, bias, row.group_name, column.group_name)


def empty_cache() -> None:
    """Returns the unused part of Lambent's memory pool to the system."""
    core.empty_cache()
