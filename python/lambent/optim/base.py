"""Fits the C++ optimizer step to torch.optim.Optimizer."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch

from lambent.errors import Error
from lambent.native import core
from lambent.optim import shards

Group = dict[str, Any]

# Settings of similar optimizers. In a group, or a loaded state_dict, they must not pass unnoticed.
_FOREIGN = {"amsgrad", "maximize", "dampening", "trust_clip", "trust_coeff", "always_adapt",
            "caution", "betas", "momentum", "nesterov", "adapt", "trust_coefficient"}  # fmt: skip


class Optimizer(torch.optim.Optimizer):
    _kind: ClassVar[str]
    _fixed: ClassVar[Group] = {}
    # GradScaler then hands over its scale and its overflow flag, and saves a pass.
    _step_supports_amp_scaling = True

    def _rule(self, group: Group) -> Group:
        """A group's settings under their C++ names."""
        for name in _FOREIGN - self.defaults.keys():
            if group.get(name):
                raise Error(f"{type(self).__name__} has no option {name!r}.")
        rule = {name: group[name] for name in self.defaults} | self._fixed
        if "betas" in rule:
            rule["beta1"], rule["beta2"] = rule.pop("betas")
        return rule

    def _states_of(self, group: Group) -> Callable[[torch.Tensor], Group]:
        return self.state.__getitem__

    def _finish_step(self) -> None:
        pass

    def _clip_norm(self) -> float:
        limits = {group["max_grad_norm"] or 0.0 for group in self.param_groups}
        if len(limits) > 1:
            raise Error("max_grad_norm clips all groups together, so they must agree on it.")
        return float(limits.pop())

    def add_param_group(self, param_group: Group) -> None:
        core.check_rule(self._kind, self._rule(self.defaults | param_group))
        super().add_param_group(param_group)
        self.__dict__.setdefault("_added", set()).update(map(id, param_group["params"]))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._added = {id(p) for group in self.param_groups for p in group["params"]}
        for group in self.param_groups:
            group.update(self.defaults | group)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """As torch's, which would round the state to each parameter's type."""
        loaded: dict[str, Any] = {}

        def withhold_state(_: object, final: dict[str, Any]) -> dict[str, Any]:
            loaded.update(final)
            return final | {"state": {}}

        def restore_state(_: object) -> None:
            for saved, group in zip(loaded["param_groups"], self.param_groups, strict=True):
                for key, parameter in zip(saved["params"], group["params"], strict=True):
                    for name, value in loaded["state"].get(key, {}).items():
                        if value is not None:
                            moved = torch.as_tensor(value).to(parameter.device, copy=True)
                            self.state[parameter][name] = moved

        with (
            self.register_load_state_dict_pre_hook(withhold_state),
            self.register_load_state_dict_post_hook(restore_state, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        groups = []
        sharding = shards.Sharding()
        for group in self.param_groups:
            rule = self._rule(group)
            if rule.get("adapt", True) or group["max_grad_norm"]:
                shards.refuse_hidden_shards(group["params"], self._added)
            groups.append((rule, *sharding.items(group["params"], self._states_of(group))))
        scale = getattr(self, "grad_scale", None)
        core.optimizer_step(
            self._kind,
            groups,
            self._clip_norm(),
            None if scale is None else scale.double().reciprocal(),
            getattr(self, "found_inf", None),
            sharding.sum_over_shards if sharding else None,
        )
        sharding.keep_state()
        self._finish_step()
        return loss
