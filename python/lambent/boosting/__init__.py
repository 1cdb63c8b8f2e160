"""Attaches the C++ engine to a user's own model and optimizer."""

import ctypes
import os
from functools import partial
from pathlib import Path
from typing import TypeVar

import torch

from lambent import _options, ranks
from lambent.boosting import batch_norm as batch_norms
from lambent.boosting import forward, gradients, sharded
from lambent.boosting.optimizer import BoostedOptimizer
from lambent.boosting.rules import Rules
from lambent.errors import Error
from lambent.groups import world_group
from lambent.native import core

__all__ = ["BoostedOptimizer", "boost"]

Model = TypeVar("Model", bound=torch.nn.Module)


def boost(
    model: Model,
    optimizer: torch.optim.Optimizer,
    *,
    zero: int | None = None,
    precision: str = "model",
    clip: float = 0.0,
    batch_norm: str = "shared",
    offload: str = "off",
    offload_folder: str | os.PathLike[str] = ".",
    resident: str | None = None,
    timeout: float = 1800,
) -> tuple[Model, BoostedOptimizer]:
    """Trains `model` on all ranks, on the mean of their gradients. docs/boost.md has the rules.

    Returns the same model, with hooks, and an optimizer to use instead of the one given.
    """
    if zero is None:
        zero = 1 if offload == "off" else 3
    for name, value, choices in [
        ("zero", zero, (0, 1, 2, 3) if offload == "off" else (3,)),
        ("offload", offload, ("off", "cpu", "disk")),
        ("precision", precision, ("model", "bf16", "auto")),
        ("batch_norm", batch_norm, ("shared", "local")),
    ]:
        if value not in choices:
            raise Error(f"boost: {name} must be one of {choices}, not {value!r}.")
    if not clip >= 0:
        raise Error(f"boost: clip must be at least 0, not {clip}.")
    kept = _options.parse_bytes(resident) if resident else 0
    paging = (
        None if offload == "off" else (Path(offload_folder) if offload == "disk" else None, kept)
    )
    rules = Rules(optimizer)
    named = dict(model.named_parameters())
    groups = _group_of_each(named, optimizer)
    device = optimizer.param_groups[0]["params"][0].device
    cluster, host = ranks.own_clusters(device, timeout)
    bf16 = core.uses_bf16(precision, device)

    for name, p in named.items() if cluster.size > 1 else ():
        if p.requires_grad and p.numel() and p not in groups:
            raise Error(
                f"boost: {name} requires a gradient but is not in the optimizer, so the ranks' "
                "would differ; add it, or freeze it with requires_grad_(False)."
            )
    dtypes = [p.dtype for p in named.values()]
    listed = [core.ModelParameter(name, p, groups.get(p)) for name, p in named.items()]
    booster = core.Booster(listed, rules.kind, rules.settings(), zero, bf16, cluster, host, paging)
    for buffer in model.buffers():
        cluster.copy_from_first(buffer)
    if device.type == "cpu" and zero < 3:
        _keep_freed_memory()
    passes = forward.Passes(model, booster, device.type, bf16)
    for index, parameter in enumerate(named.values()):
        if parameter in groups:
            gradients.attach(parameter, index, booster, passes)
        if booster.sharded(index):
            sharded.attach(parameter, index, booster, passes, dtypes[index])
        setattr(parameter, "_lambent_boosted", True)  # noqa: B010
    boosted = BoostedOptimizer(model, rules, booster, groups, clip, cluster.rank)
    if cluster.size > 1:
        new_group = partial(world_group, device, timeout)
        batch_norms.attach(model, boosted, batch_norm, new_group, cluster, booster.meet)
    return model, boosted


def _keep_freed_memory() -> None:
    """Or malloc returns each step's activations to the system, and the next faults them back in."""
    trim_threshold, mmap_threshold = -1, -3
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(trim_threshold, 2**31 - 1)
    mallopt(mmap_threshold, 32 << 20)  # setting the other ends its rise to this


def _group_of_each(
    named: dict[str, torch.nn.Parameter], optimizer: torch.optim.Optimizer
) -> dict[torch.Tensor, int]:
    """Of the parameters that are trained."""
    for name, parameter in named.items():
        if hasattr(parameter, "_lambent_boosted"):
            raise Error(f"boost: {name} is boosted already.")
        if type(parameter) is not torch.nn.Parameter and hasattr(parameter, "placements"):
            raise Error(f"boost: {name} is a DTensor; boost does the sharding itself.")
        if torch.nn.parameter.is_lazy(parameter):
            raise Error(f"boost: {name} has no shape yet; run the model once first.")
    groups = {p: i for i, group in enumerate(optimizer.param_groups) for p in group["params"]}
    if strangers := len(groups.keys() - set(named.values())):
        raise Error(f"boost: the optimizer has {strangers} parameters that the model lacks.")
    return {p: i for p, i in groups.items() if p.requires_grad and p.numel()}
