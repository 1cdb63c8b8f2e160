"""Gives a job its ranks: those that torchrun or Slurm started, or local ones."""

import contextlib
import os
import socket
import subprocess
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from lambent import distributed
from lambent.errors import Error, PeerError, ReportedElsewhere, first_line
from lambent.native import core
from lambent.options import Options

Result = TypeVar("Result")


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
            if names[0] in environment and int(environment.get(names[1], 1)) > 1:
                return Launch(*(int(environment.get(name, 0)) for name in names))
        return None


def launched() -> int | None:
    """How many ranks a launcher started, if one did."""
    launch = Launch.find()
    return launch.size if launch else None


def leads() -> bool:
    launch = Launch.find()
    return launch is None or launch.rank == 0


def run(body: Callable[[core.Cluster], Result], count: int, options: Options) -> list[Result]:
    """The results of body(cluster) on the ranks that this process is, or starts."""
    # device_count() leaves CUDA untouched, which a fork needs.
    cards = 0 if options["device"] == "cpu" else torch.cuda.device_count()
    device = "cuda" if cards else "cpu"
    timeout = options["timeout"]
    if launch := Launch.find():
        return [_run_launched(body, launch, device, timeout)]
    if count == 1:
        return [body(core.Cluster())]
    if not cards:
        return distributed.fork(body, count, timeout)
    if count > cards:
        raise Error(
            f"--ranks {count} needs a card for each rank; use up to {cards}, or --device cpu."
        )
    return distributed.launch(
        lambda: body(cluster(device, timeout)), count, backend="nccl", timeout=timeout
    )


def cluster(device: str, timeout: float) -> core.Cluster:
    """torch.distributed's ranks. CPU groups that lie within one machine use shared memory."""
    machines: list[Any] = [None] * dist.get_world_size()
    machine = os.environ.get("GROUP_RANK", os.environ.get("SLURM_NODEID", dist.get_rank()))
    dist.all_gather_object(machines, (socket.gethostname(), machine))

    def split(partition: list[list[int]]) -> str:
        for members in partition:
            local = device == "cpu" and len({machines[rank] for rank in members}) == 1
            group = dist.new_group(
                members, timedelta(seconds=timeout), "lambent" if local else None
            )
            if dist.get_rank() in members:
                name: str = group.group_name
        return name

    return core.Cluster(split([list(range(len(machines)))]), torch.device(device), split)


def _slurm_address() -> dict[str, str]:
    hosts = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
    first = subprocess.run(hosts, capture_output=True, text=True, check=True).stdout.split()[0]
    port = 20000 + (int(os.environ["SLURM_JOB_ID"]) * 7 + int(os.environ["SLURM_STEP_ID"])) % 10000
    return {"MASTER_ADDR": first, "MASTER_PORT": str(port)}


def _join(launch: Launch, device: str, timeout: float) -> dist.Store:
    if "SLURM_STEP_NODELIST" in os.environ and "MASTER_PORT" not in os.environ:
        os.environ.update(_slurm_address() | dict(os.environ))
    if device == "cuda":  # Slurm may show each task its own card alone
        torch.cuda.set_device(launch.local_rank % torch.cuda.device_count())
    limit = timedelta(seconds=timeout)
    try:
        shared, _, _ = next(dist.rendezvous("env://", launch.rank, launch.size, timeout=limit))
        store = dist.PrefixStore(f"lambent/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}", shared)
        if not dist.is_initialized():
            backend = "nccl" if device == "cuda" else "gloo"
            dist.init_process_group(
                backend, store=store, rank=launch.rank, world_size=launch.size, timeout=limit
            )
    except (RuntimeError, ValueError) as error:
        raise Error(f"rank {launch.rank} cannot reach the others: {first_line(error)}") from error
    return store


def _run_launched(
    body: Callable[[core.Cluster], Result], launch: Launch, device: str, timeout: float
) -> Result:
    store = _join(launch, device, timeout)
    try:
        return body(cluster(device, timeout))
    except Error as error:
        failure: Error = Error(f"rank {launch.rank}: {error}")
        with contextlib.suppress(dist.DistError):  # the store may have gone with the rank
            failure = _one_report(store, launch, error) or failure
        raise failure from error


def _one_report(store: dist.Store, launch: Launch, error: Error) -> Error | None:
    """Lets one rank tell of a failure: the one that caused it, or else one that can name it."""
    failure = None
    if isinstance(error, PeerError):
        store.set(f"waiting/{launch.rank}", "")
        for _ in range(30):
            time.sleep(0.1)
            if store.check(["told"]):
                break
        if silent := [str(r) for r in range(launch.size) if not store.check([f"waiting/{r}"])]:
            failure = Error(
                f"rank {', '.join(silent)} stopped or stalled; rank {launch.rank} says: {error}"
            )
    if store.add("told", 1) == 1:
        return failure
    time.sleep(0.5)  # a launcher kills all ranks as soon as one exits
    return ReportedElsewhere(f"rank {launch.rank}: {error}")
