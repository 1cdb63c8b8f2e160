"""The optimizers' signatures. docs/optimizers.md has their equations."""

import math
from typing import Any, ClassVar

from torch.optim.optimizer import ParamsT

from lambent.optim.base import Group, Optimizer


def _defaults(arguments: dict[str, Any]) -> Group:
    return {k: v for k, v in arguments.items() if k not in ("self", "params", "__class__")}


class LAMB(Optimizer):
    """Adam, with each tensor's step scaled to lr times its norm (You et al., 2019).

    Give biases and norm weights a group with adapt=False and weight_decay=0.
    """

    _kind = "lamb"

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.01,
        *,
        adapt: bool = True,
        bias_correction: bool = True,
        grad_averaging: bool = True,
        decoupled_decay: bool = True,
        min_trust: float = 0.0,
        max_trust: float = math.inf,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(params, _defaults(locals()))


class LARS(Optimizer):
    """Momentum SGD, with each tensor's gradient scaled to its norm (You et al., 2017).

    Give biases and norm weights a group with adapt=False and weight_decay=0.
    """

    _kind = "lars"

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1.0,
        momentum: float = 0.9,
        weight_decay: float = 0.0,
        *,
        trust_coefficient: float = 0.001,
        eps: float = 0.0,
        adapt: bool = True,
        nesterov: bool = False,
        lr_in_momentum: bool = True,
        decay_in_norm: bool = False,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(params, _defaults(locals()))


class AdamW(Optimizer):
    """torch.optim.AdamW's rule."""

    _kind = "lamb"
    _fixed: ClassVar[Group] = {"adapt": False}

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        *,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(params, _defaults(locals()))


class SGD(Optimizer):
    """torch.optim.SGD's rule, but with momentum by default."""

    _kind = "lars"
    _fixed: ClassVar[Group] = {"adapt": False, "lr_in_momentum": False}

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        momentum: float = 0.9,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(params, _defaults(locals()))
