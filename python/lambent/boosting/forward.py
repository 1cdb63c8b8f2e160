"""Hooks that tell the engine where passes end, and run the forward pass in mixed precision."""

from contextlib import ExitStack
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from lambent.native import core


class Passes:
    def __init__(self, model: torch.nn.Module, booster: core.Booster, device: str, bf16: bool):
        self._booster, self._device, self._bf16 = booster, device, bf16
        self._forward: ExitStack | None = None
        self._backward = -1
        self._cast: tuple[torch.Tensor, object, torch.Tensor] | None = None
        self._gathers = any(map(booster.sharded, range(len(list(model.parameters())))))
        if bf16 or self._gathers:
            # Functions, since a copy of the model would copy the owner of a method.
            model.register_forward_pre_hook(lambda *_: self._enter(), prepend=True)
            model.register_forward_hook(lambda _, __, out: self._leave(out), always_call=True)

    @property
    def running(self) -> bool:
        return self._forward is not None or torch._C._current_graph_task_id() != -1

    def precision(self) -> ExitStack:
        stack = ExitStack()
        if self._bf16 and not self.running:
            stack.enter_context(torch.autocast(self._device, torch.bfloat16))
        return stack

    def cast_once(self, x: torch.Tensor) -> torch.Tensor:
        """Autocast would keep a copy of x for each layer that reads it, as attention's three do."""
        if not self._bf16 or self._forward is None or x.dtype != torch.float32 or x.is_inference():
            return x
        key = x._version, torch.is_grad_enabled()
        if not self._cast or self._cast[0] is not x or self._cast[1] != key:
            self._cast = x, key, x.bfloat16()
        return self._cast[2]

    def _close(self) -> None:
        self._cast = None
        if self._forward:
            self._forward.close()
        self._forward = None

    def _enter(self) -> None:
        self._close()  # torch skips _leave after Ctrl-C, and autocast would keep its old casts
        self._forward = self.precision()

    def _leave(self, output: Any) -> Any:
        self._close()
        if self.running or output is None:
            return output
        if self._gathers:
            self._booster.end_pass(False)
        if not self._bf16 or getattr(output, "loss", None) is not None:
            return output
        # The caller's loss is outside autocast.
        return tree_map_only(
            torch.Tensor, lambda x: x.float() if x.dtype == torch.bfloat16 else x, output
        )

    def note_backward(self) -> None:
        if (task := torch._C._current_graph_task_id()) not in (self._backward, -1):
            self._backward = task
            engine = torch.autograd.Variable._execution_engine
            engine.queue_callback(lambda: self._booster.end_pass(True))
