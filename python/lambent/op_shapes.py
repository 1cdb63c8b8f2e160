"""The shapes, types and strides of the operators' results, for torch.compile."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lambent import native  # noqa: F401 (it defines the operators)
from lambent.errors import Error


def _by_token(x: Tensor) -> Tensor:
    """[batch, heads, length, width], with each token's heads together."""
    return x.new_empty(x.transpose(1, 2).shape).transpose(1, 2)


def _wide(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def _norm(x: Tensor, residual: Tensor | None, *_: Any) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty(0) if residual is None else residual.new_empty(x.shape)


def _activate(x: Tensor, _: object, __: str, gated: bool) -> Tensor:
    return x.new_empty(*x.shape[:-1], x.shape[-1] // 2 if gated else x.shape[-1])


def _gradients(*arguments: Any) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in arguments if torch.is_tensor(x) and x.is_floating_point()]


def _on_one_device(shapes: Callable[..., Any]) -> Callable[..., Any]:
    """These also serve the meta device, which would accept a stray tensor."""

    def checked(*arguments: Any) -> Any:
        # The others are seeds and document starts, which stay on the host.
        data = [x for x in arguments if torch.is_tensor(x) and x.is_floating_point()]
        labels = [x for x in arguments[:3] if torch.is_tensor(x)]
        if len(places := {str(x.device) for x in data + labels}) > 1:
            raise Error(f"an operation's tensors must be on one device, not {sorted(places)}.")
        return shapes(*arguments)

    return checked


def register() -> None:
    shapes: dict[str, Any] = {
        "attention": lambda q, *_: (_by_token(q), q.new_empty(q.shape[:3], dtype=_wide(q))),
        "norm": _norm,
        "activate": _activate,
        "rotary": lambda x, *_: _by_token(x),
        "linear_cross_entropy": lambda x, *_: x.new_empty((), dtype=_wide(x)),
    }
    shapes |= {f"{name}_backward": _gradients for name in shapes}
    shapes["attention_backward"] = lambda q, k, v, *_: [_by_token(x) for x in (q, k, v)]
    for name, function in shapes.items():
        torch.library.register_fake(f"lambent::{name}", _on_one_device(function))
