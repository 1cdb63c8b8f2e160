"""Gives a job its ranks: those that torchrun or Slurm started, or local ones."""

import itertools
import os
import shutil
import socket
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from lambent import devices, distributed
from lambent.errors import Error, first_line
from lambent.native import core
from lambent.options import Options
from lambent.watch import Watch

Result = TypeVar("Result")
_JOBS = itertools.count()
_MOST_RANKS = 1 << 20


@dataclass(frozen=True)
class Launch:
    """This process's place among those that a launcher started."""

    rank: int
    size: int
    local_rank: int

    @staticmethod
    def find(environment: Mapping[str, str] = os.environ) -> "Launch | None":
        # A batch script has SLURM_NTASKS too, but only srun's tasks have the step's count.
        for names in (
            ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
            ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
        ):
            if names[0] in environment and environment.get(names[1], "1") != "1":
                return Launch._checked({name: environment.get(name, "0") for name in names})
            if "TORCHELASTIC_RUN_ID" in environment:
                break  # torchrun has the last word, also under srun
        return None

    @staticmethod
    def _checked(given: dict[str, str]) -> "Launch":
        if all(text.isdecimal() and len(text) < 10 for text in given.values()):
            launch = Launch(*map(int, given.values()))
            if launch.rank < launch.size <= _MOST_RANKS:
                return launch
        shown = ", ".join(f"{name}={text!r:.20}" for name, text in given.items())
        raise Error(f"the launcher set {shown}, which is not one of up to {_MOST_RANKS:,} ranks.")


def launched() -> int | None:
    """How many ranks a launcher started, if one did."""
    launch = Launch.find()
    return launch.size if launch else None


def leads() -> bool:
    launch = Launch.find()
    return launch is None or launch.rank == 0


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


def _own_cards(identities: list[str]) -> bool:
    """NCCL refuses ranks that share one."""
    return all(identities) and len(set(identities)) == len(identities)


def group_maker(device: torch.device, timeout: float) -> Callable[[list[list[int]]], Any]:
    """A function that makes a group of each list of ranks, and returns this rank's.

    Ranks with a card each use NCCL. Otherwise groups within one machine use shared memory.
    """
    places: list[Any] = [None] * dist.get_world_size()
    machine = os.environ.get("GROUP_RANK", os.environ.get("SLURM_NODEID", dist.get_rank()))
    containers = [Path("/proc/self/ns", kind).readlink() for kind in ("pid", "user")]
    here = (socket.gethostname(), machine, *containers)
    dist.all_gather_object(places, (here, devices.identity(device)))
    machines, cards = zip(*places, strict=True)
    a_card_each = _own_cards(list(cards))

    def backend_for(members: list[int]) -> str | None:
        if a_card_each:
            return "nccl"
        if len({machines[rank] for rank in members}) == 1:
            return "lambent"
        return "gloo" if dist.get_backend() == "nccl" else None

    def make(partition: list[list[int]]) -> Any:
        for members in partition:
            group = dist.new_group(members, timedelta(seconds=timeout), backend_for(members))
            if dist.get_rank() in members:
                mine = group
        return mine

    return make


def cluster(device: torch.device, timeout: float) -> core.Cluster:
    """torch.distributed's ranks."""
    make = group_maker(device, timeout)

    def split(partition: list[list[int]]) -> str:
        return str(make(partition).group_name)

    return core.Cluster(split([list(range(dist.get_world_size()))]), device, split)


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


def _default_to_slurms_master() -> None:
    if "MASTER_ADDR" not in os.environ:
        if not shutil.which("scontrol"):  # as in most containers
            raise Error("there is no scontrol to find the first node; set MASTER_ADDR to its name.")
        hosts = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
        os.environ["MASTER_ADDR"] = subprocess.check_output(hosts, text=True).split()[0]
    step = int(os.environ["SLURM_JOB_ID"]) * 7 + int(os.environ["SLURM_STEP_ID"])
    os.environ.setdefault("MASTER_PORT", str(20000 + step % 10000))


def _join(launch: Launch, device: torch.device, timeout: float) -> dist.Store:
    if "SLURM_STEP_NODELIST" in os.environ:
        _default_to_slurms_master()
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
            backend = "nccl" if _own_cards([card.decode() for card in cards]) else "gloo"
            dist.init_process_group(
                backend, store=store, rank=launch.rank, world_size=launch.size, timeout=limit
            )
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
