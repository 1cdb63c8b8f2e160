"""Process groups, each on the fastest backend that its ranks allow."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from lambent import devices, distributed  # noqa: F401 (it registers the backend)
from lambent.native import core


def own_cards(identities: list[str]) -> bool:
    """NCCL refuses ranks that share one."""
    return all(identities) and len(set(identities)) == len(identities)


@contextmanager
def _world_without_its_card() -> Iterator[None]:
    """A new group takes on the card that the world is bound to, and fails if it cannot serve it."""
    world: Any = dist.group.WORLD
    card, world.bound_device_id = world.bound_device_id, None
    try:
        yield
    finally:
        world.bound_device_id = card


def _maker(device: torch.device, timeout: float) -> Callable[[list[list[int]]], Any]:
    """A function that makes a group of each list of ranks, and returns this rank's.

    Ranks with a card each use NCCL. Otherwise groups within one machine use shared memory.
    """
    places: list[Any] = [None] * dist.get_world_size()
    machine = os.environ.get("GROUP_RANK", os.environ.get("SLURM_NODEID", dist.get_rank()))
    containers = [Path("/proc/self/ns", kind).readlink() for kind in ("pid", "user")]
    here = (socket.gethostname(), machine, *containers)
    dist.all_gather_object(places, (here, devices.identity(device)))
    machines, cards = zip(*places, strict=True)
    a_card_each = own_cards(list(cards))

    limit = timedelta(seconds=timeout)

    def new_group(members: list[int]) -> Any:
        if a_card_each:
            return dist.new_group(members, limit, "nccl", device_id=devices.taken())
        between_machines = "gloo" if dist.get_backend() == "nccl" else None
        together = len({machines[rank] for rank in members}) == 1
        with _world_without_its_card():
            return dist.new_group(members, limit, "lambent" if together else between_machines)

    def make(partition: list[list[int]]) -> Any:
        for members in partition:
            group = new_group(members)
            if dist.get_rank() in members:
                mine = group
        return mine

    return make


def cluster(device: torch.device, timeout: float) -> core.Cluster:
    """torch.distributed's ranks."""
    make = _maker(device, timeout)

    def split(partition: list[list[int]]) -> str:
        return str(make(partition).group_name)

    return core.Cluster(split([list(range(dist.get_world_size()))]), device, split)


def world_group(device: torch.device, timeout: float) -> str:
    """The name of a new group of all ranks, whose collectives have an order of their own."""
    return str(_maker(device, timeout)([list(range(dist.get_world_size()))]).group_name)
