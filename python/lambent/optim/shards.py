"""A trust ratio needs the norms of a whole tensor: this finds them for shards, or refuses."""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lambent.errors import Error

State = dict[str, Any]
Item = tuple[Tensor, Tensor, State]
Items = tuple[list[Tensor], list[Tensor], list[State]]

_MARKS = {
    "_is_flat_param": "FSDP1",
    "_fsdp_flattened": "FSDP1",
    "tensor_model_parallel": "Megatron",
    "ds_id": "DeepSpeed",
}


def refuse_hidden_shards(parameters: Sequence[Tensor], added: set[int]) -> None:
    """Refuses shards that do not say where the rest of their tensor is."""
    owners = [
        _MARKS[mark]
        for attributes in filter(None, map(vars, parameters))
        for mark in _MARKS.keys() & attributes.keys()
        if attributes[mark] is not False
    ]
    if len(parameters) == 1 and parameters[0].dim() == 1 and id(parameters[0]) not in added:
        owners.append("a wrapper that flattened its group")
    if owners:
        raise Error(
            f"a parameter is a shard made by {owners[-1]}, so its whole tensor's norm is unknown; "
            "shard with FSDP2 (fully_shard) or DTensor instead."
        )


class Sharding:
    """The DTensors among one step's parameters."""

    def __init__(self) -> None:
        # Nobody has one unless this slow import has happened.
        self._dtensor: Any = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ())
        self._slots = 0
        # For each mesh axis, the slot of each parameter that it splits; None without a gradient.
        self._split: dict[tuple[Any, int], list[int | None]] = defaultdict(list)
        self._states: list[tuple[Any, State, State]] = []

    def __bool__(self) -> bool:
        return bool(self._split)

    def items(self, parameters: list[Tensor], state_of: Callable[[Tensor], State]) -> Items:
        """This rank's weights, gradients and states, of the parameters that have a gradient."""
        if any(issubclass(kind, self._dtensor) for kind in set(map(type, parameters))):
            local = (self._local(p, None if p.grad is None else state_of(p)) for p in parameters)
            found = [item for item in local if item is not None]
            return [i[0] for i in found], [i[1] for i in found], [i[2] for i in found]
        gradients = [gradient for p in parameters if (gradient := p.grad) is not None]
        if len(gradients) < len(parameters):
            parameters = [p for p in parameters if p.grad is not None]
        self._slots += len(parameters)
        return parameters, gradients, list(map(state_of, parameters))

    def _local(self, parameter: Any, state: State | None) -> Item | None:
        sharded = isinstance(parameter, self._dtensor)
        for axis, placement in enumerate(parameter.placements if sharded else ()):
            if placement.is_partial():
                raise Error("a parameter has a Partial placement; replicate or shard it.")
            if not placement.is_replicate():
                self._split[parameter.device_mesh, axis].append(
                    None if state is None else self._slots
                )
        if state is None:
            return None
        self._slots += 1
        if not sharded:
            return parameter, parameter.grad, state
        with torch.no_grad():
            gradient = parameter.grad.redistribute(placements=parameter.placements)
            local = {
                k: v.to_local() if isinstance(v, self._dtensor) else v for k, v in state.items()
            }
            self._states.append((parameter, state, local))
            return parameter.to_local(), gradient.to_local(), local

    def sum_over_shards(self, sums: Tensor) -> None:
        for (mesh, axis), slots in self._split.items():
            # A row for every parameter, so that ranks with other gradients agree on the size.
            rows = [row for row, slot in enumerate(slots) if slot is not None]
            present = [slot for slot in slots if slot is not None]
            shared = sums.new_zeros(len(slots), sums.size(1), device=mesh.device_type)
            shared[rows] = sums[present].to(shared.device)
            torch.distributed.all_reduce(shared, group=mesh.get_group(axis))
            sums[present] = shared[rows].to(sums.device)

    def keep_state(self) -> None:
        """New state becomes DTensors, or a distributed checkpoint would save one rank's alone."""
        for parameter, state, local in self._states:
            for name in local.keys() - state.keys():
                state[name] = (
                    local[name]
                    if name == "step"
                    else self._dtensor.from_local(
                        local[name],
                        parameter.device_mesh,
                        parameter.placements,
                        shape=parameter.shape,
                        stride=parameter.stride(),
                    )
                )
