from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import ParamsT

from lambent.errors import Error
from lambent.optim.base import Group, Optimizer


class FusedLAMB(Optimizer):
    """apex.optimizers.FusedLAMB, with its arguments, defaults and state_dict.

    Unlike LAMB it clips gradients to norm 1, does not adapt groups that have no decay, and counts
    steps by group. Unlike apex it leaves .grad as it was.
    """

    _kind = "lamb"
    # The step count is a Python integer, so GradScaler must do the skipping.
    _step_supports_amp_scaling = False

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.01,
        amsgrad: bool = False,
        adam_w_mode: bool = True,
        grad_averaging: bool = True,
        set_grad_none: bool = True,
        max_grad_norm: float = 1.0,
        use_nvlamb: bool = False,
    ) -> None:
        if amsgrad:
            raise Error("FusedLAMB has no AMSGrad form, here or in apex.")
        self.adam_w_mode = adam_w_mode
        self.set_grad_none = set_grad_none
        self.use_nvlamb = use_nvlamb
        defaults = {
            "lr": lr,
            "bias_correction": bias_correction,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "grad_averaging": grad_averaging,
            "max_grad_norm": max_grad_norm,
        }
        super().__init__(params, defaults)

    def __getstate__(self) -> dict[str, Any]:
        switches = ("adam_w_mode", "set_grad_none", "use_nvlamb")
        return super().__getstate__() | {name: getattr(self, name) for name in switches}

    def zero_grad(self, set_to_none: bool | None = None) -> None:
        super().zero_grad(self.set_grad_none if set_to_none is None else set_to_none)

    def _rule(self, group: Group) -> Group:
        adapt = self.use_nvlamb or group["weight_decay"] != 0
        return super()._rule(group) | {"adapt": adapt, "decoupled_decay": bool(self.adam_w_mode)}

    def _clip_norm(self) -> float:
        return float(self.defaults["max_grad_norm"])  # apex ignores the groups' copies

    def _states_of(self, group: Group) -> Callable[[torch.Tensor], Group]:
        def with_step(parameter: torch.Tensor) -> Group:
            state: Group = self.state[parameter]
            state["step"] = torch.full((), float(group.get("step", 0)), device=parameter.device)
            return state

        return with_step

    def _finish_step(self) -> None:
        for group in self.param_groups:
            group["step"] = group.get("step", 0) + 1
        for state in self.state.values():
            state.pop("step", None)
