"""A parameter's .grad under boost: a stand-in for the gradient that the engine holds."""

from typing import Any

import torch

from lambent.boosting.forward import Passes
from lambent.errors import Error
from lambent.native import core

_aten = torch.ops.aten


class Gradient(torch.Tensor):
    """It does what autograd, zero_grad and clip_grad_norm_ ask of it, and refuses the rest."""

    booster: core.Booster
    place: int

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Gradient(shape={tuple(self.shape)}, held by boost)"

    def whole(self) -> torch.Tensor:
        """The mean over the ranks, in fp32. All ranks must ask."""
        return self.booster.whole(self.place, "gradient")

    @classmethod
    def __torch_dispatch__(
        cls, function: Any, _: object, arguments: Any = (), settings: Any = None
    ) -> Any:
        this, *rest = arguments
        operation = function.overloadpacket
        if not isinstance(this, cls):
            pass
        elif operation is _aten.add_ and torch._C._current_graph_task_id() != -1:
            this.booster.add_gradient(this.place, rest[0])
            return this
        elif operation is _aten.zero_:
            this.booster.zero_gradient(this.place)
            return this
        elif operation in (_aten.mul_, _aten.div_) and torch.as_tensor(rest[0]).numel() == 1:
            factor = torch.as_tensor(rest[0]).reshape(())
            this.booster.scale_gradient(
                this.place, factor if operation is _aten.mul_ else 1 / factor
            )
            return this
        elif operation is _aten.linalg_vector_norm and rest in ([], [2]):
            return this.booster.gradient_norm(this.place)
        elif operation in (_aten.detach, _aten.alias):
            return _stand_in(this, this.place, this.booster)
        raise Error(
            f"under boost, .grad is spread over the ranks and cannot do {operation}; use the "
            "optimizer that boost returned, or read .grad.whole() on all ranks."
        )


def _stand_in(like: torch.Tensor, index: int, booster: core.Booster) -> Gradient:
    gradient = Gradient._make_wrapper_subclass(
        Gradient, like.shape, dtype=like.dtype, device=like.device
    )
    assert isinstance(gradient, Gradient)
    gradient.booster, gradient.place = booster, index
    return gradient


def attach(parameter: torch.Tensor, index: int, booster: core.Booster, passes: Passes) -> None:
    def hand_over(_: torch.Tensor) -> None:
        passes.note_backward()
        booster.adopt_gradient(index)

    booster.set_stand_in(index, _stand_in(parameter, index, booster))
    parameter.register_post_accumulate_grad_hook(hand_over)
