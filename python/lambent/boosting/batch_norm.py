"""Batch norm over the ranks."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from lambent.native import core


class _SharedMoments(TorchFunctionMode):
    """Replaces the one call, so a subclass keeps whatever else its forward does."""

    def __init__(self, group: str) -> None:
        super().__init__()
        self._group = group

    def __torch_function__(
        self, function: Any, _: object, arguments: Any = (), settings: Any = None
    ) -> Any:
        if function is functional.batch_norm and settings["training"]:
            return self._batch_norm(*arguments, **settings)
        return function(*arguments, **settings or {})

    def _batch_norm(
        self, x: Tensor, running_mean: Tensor | None, running_var: Tensor | None, **named: Any
    ) -> Any:
        out, *moments = torch.ops.lambent.batch_norm(
            x, named["weight"], named["bias"], named["eps"], self._group
        )
        for running, moment in zip((running_mean, running_var), moments, strict=True):
            if running is not None:
                running.lerp_(moment.to(running.dtype), named["momentum"])
        return out


def attach(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    rule: str,
    new_group: Callable[[], str],
    cluster: core.Cluster,
    meet: Callable[[], None],
) -> None:
    norms = [module for module in model.modules() if isinstance(module, _BatchNorm)]
    entered = ExitStack()

    def enter(norm: torch.nn.Module, _: object) -> None:
        entered.close()  # torch skips the hook below after Ctrl-C
        if norm.training:
            meet()
            entered.enter_context(_SharedMoments(group))

    def average_running_statistics(*_: object) -> None:
        both = ((norm.running_mean, norm.running_var) for norm in norms if norm.training)
        if statistics := [x for pair in both for x in pair if x is not None]:
            cluster.all_reduce(flat := torch.cat(statistics))
            for x, total in zip(statistics, flat.split([len(x) for x in statistics]), strict=True):
                x.copy_(total / cluster.size)

    if rule == "local":
        optimizer.register_step_post_hook(average_running_statistics)
        return
    group = new_group() if norms else ""
    for norm in norms:
        norm.register_forward_pre_hook(enter)
        norm.register_forward_hook(lambda *_: entered.close(), prepend=True, always_call=True)
