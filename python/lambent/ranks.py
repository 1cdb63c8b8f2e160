"""Gives a job its ranks: those that torchrun or Slurm started, or local ones."""

import itertools
import os
from collections.abc import Callable
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist

from lambent import devices, distributed
from lambent.errors import Error, first_line
from lambent.groups import cluster, own_cards
from lambent.launcher import Launch, default_to_slurms_master
from lambent.native import core
from lambent.options import Options
from lambent.watch import Watch

Result = TypeVar("Result")
_JOBS = itertools.count()


def run(body: Callable[[core.Cluster], Result], count: int, options: Options) -> list[Result]:
    """The results of body(cluster) on the ranks that this process is, or starts."""
    device, timeout = devices.choose(options["device"]), options["timeout"]
    if launch := Launch.find():
        return [_run_launched(body, launch, device, timeout)]
    if count == 1:
        return [body(core.Cluster())]
    if device == devices.CPU:
        return distributed.fork(body, count, timeout)
    if count <= devices.cards().device_count():
        return distributed.launch(
            lambda: body(cluster(device, timeout)), count, backend="nccl", timeout=timeout
        )

    def sharing_cards(through_the_host: core.Cluster) -> Result:
        devices.take_card(through_the_host.rank)
        return body(through_the_host)

    return distributed.fork(sharing_cards, count, timeout)


def join(timeout: float = 1800) -> tuple[int, int]:
    """This process's rank and the number of ranks, whatever started it.

    Under torchrun or Slurm it sets up torch.distributed, and chooses the card, if that is not done.
    """
    if (launch := Launch.find()) and not dist.is_initialized():
        _join(launch, devices.choose("auto"), timeout)
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def own_clusters(device: torch.device, timeout: float) -> tuple[core.Cluster, core.Cluster]:
    """All ranks on the device, and on the host, apart from the caller's own collectives."""
    if join(timeout)[1] == 1:
        return core.Cluster(), core.Cluster()
    return cluster(device, timeout), cluster(devices.CPU, timeout)


def _join(launch: Launch, device: torch.device, timeout: float) -> dist.Store:
    default_to_slurms_master()
    if device != devices.CPU:
        devices.take_card(launch.local_rank)
    limit = timedelta(seconds=timeout)
    try:
        shared, _, _ = next(dist.rendezvous("env://", launch.rank, launch.size, timeout=limit))
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")
        store = dist.PrefixStore(f"lambent/{attempt}/{next(_JOBS)}", shared)
        if not dist.is_initialized():
            store.set(f"card/{launch.rank}", f"card {devices.identity(device)}")
            cards = store.multi_get([f"card/{rank}" for rank in range(launch.size)])
            nccl = own_cards([card.decode() for card in cards])
            distributed.start("nccl" if nccl else "gloo", store, launch.rank, launch.size, timeout)
    except (RuntimeError, ValueError) as error:
        raise Error(f"rank {launch.rank} cannot reach the others: {first_line(error)}") from error
    return store


def _run_launched(
    body: Callable[[core.Cluster], Result], launch: Launch, device: torch.device, timeout: float
) -> Result:
    store = _join(launch, device, timeout)
    with Watch(store, launch.rank, launch.size) as watch:
        try:
            return body(cluster(device, timeout))
        except Error as error:
            raise watch.report(error) from error
