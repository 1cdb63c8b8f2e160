"""The shared-memory backend against Gloo, between two ranks, through torch.distributed."""

import warnings
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean

import torch
import torch.distributed as dist
from lambent.distributed import launch
from timing import Machine, Task, alternate, heading, row

_SIZES = {"4 KiB": 1 << 12, "1 MiB": 1 << 20, "64 MiB": 1 << 26}


def _repeat(call: Task, times: int) -> None:
    for _ in range(times):
        call()


def _time(size: int, rounds: int) -> dict[str, list[float]]:
    """Each collective's seconds, ours and Gloo's. `size` is the larger tensor's bytes."""
    warnings.simplefilter("ignore", FutureWarning)  # the names that every supported torch has
    groups = {"ours": dist.group.WORLD, "gloo": dist.new_group(backend="gloo")}
    whole, other, part = torch.zeros(size // 4), torch.zeros(size // 4), torch.zeros(size // 8)
    calls: dict[str, Callable[..., object]] = {
        "all-reduce": partial(dist.all_reduce, whole),
        "reduce-scatter": partial(dist.reduce_scatter_tensor, part, whole),
        "all-gather": partial(dist.all_gather_into_tensor, whole, part),
        "all-to-all": partial(dist.all_to_all_single, other, whole),
    }
    times = min(max((1 << 27) // size, 2), 500)
    seconds = {}
    for name, call in calls.items():
        tasks = {
            who: partial(_repeat, partial(call, group=group), times)
            for who, group in groups.items()
        }
        seconds[name] = [total / times for total in alternate(tasks, rounds).values()]
    return seconds


def run(_: Machine, rounds: int) -> None:
    for index, (label, size) in enumerate(_SIZES.items()):
        seconds = launch(partial(_time, size, rounds), 2)[0]
        if index == 0:
            heading(
                "Collectives between two ranks: microseconds, ours / Gloo's",
                ["Size", *seconds, "Speed-up, geometric mean"],
            )
        mean = geometric_mean(theirs / ours for ours, theirs in seconds.values())
        row(
            [
                label,
                *(f"{ours * 1e6:,.0f} / {theirs * 1e6:,.0f}" for ours, theirs in seconds.values()),
                f"{mean:.1f}x",
            ]
        )
