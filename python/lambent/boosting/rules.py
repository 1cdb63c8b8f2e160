"""Reads an optimizer's groups as the C++ rules take them."""

from typing import Any

import torch

from lambent import optim
from lambent.errors import Error
from lambent.optim.base import Optimizer

_TWINS: dict[type, type[optim.AdamW | optim.SGD]] = {
    torch.optim.AdamW: optim.AdamW,
    torch.optim.SGD: optim.SGD,
}
_OURS = (optim.LAMB, optim.LARS, optim.AdamW, optim.SGD, optim.FusedLAMB)


class Rules:
    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self.source = optimizer
        kind = type(optimizer)
        if kind not in (*_OURS, *_TWINS):
            raise Error(
                f"boost cannot shard {kind.__module__}.{kind.__qualname__}; it takes the "
                "optimizers of lambent.optim, and torch's AdamW and SGD."
            )
        reader: Any = _TWINS[kind]([torch.zeros(())]) if kind in _TWINS else optimizer
        self._reader: Optimizer = reader
        self.kind = self._reader._kind

    def settings(self) -> list[dict[str, Any]]:
        defaults = self._reader.defaults
        return [self._reader._rule(defaults | group) for group in self.source.param_groups]

    def clip(self) -> float:
        return self._reader._clip_norm()
