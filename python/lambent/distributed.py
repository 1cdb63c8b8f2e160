"""The shared-memory backend for torch.distributed, and a launcher of local ranks.

Importing this module registers the backend: torch.distributed.init_process_group("lambent").
"""

import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as dist

from lambent import devices
from lambent.native import core

Result = TypeVar("Result")


def _create_backend(options: Any, _: object) -> Any:
    def share(address: str | None) -> str:
        if address:
            options.store.set("address", address)
        return bytes(options.store.get("address")).decode()

    members = options.global_ranks_in_group or range(options.group_size)
    world = dist.get_world_size() if dist.is_initialized() else options.group_size
    here = int(os.environ.get("LOCAL_WORLD_SIZE", world))
    backend = core.join_backend(options.group_rank, list(members), options.timeout, here, share)
    if options.group_rank == 0:
        options.store.delete_key("address")  # a later group may get the same prefix
    backend.barrier().wait()
    return backend


def register() -> None:
    dist.Backend.register_backend("lambent", _create_backend, extended_api=True, devices=["cpu"])


register()


def start(backend: str, store: dist.Store, rank: int, size: int, timeout: float) -> None:
    """Sets up torch.distributed. Unless it is told its card, NCCL guesses one from the rank."""
    dist.init_process_group(
        backend,
        store=store,
        rank=rank,
        world_size=size,
        timeout=timedelta(seconds=timeout),
        device_id=devices.taken() if backend == "nccl" else None,
    )


def fork(body: Callable[[core.Cluster], Result], ranks: int, timeout: float) -> list[Result]:
    """What body(cluster) returns in each of `ranks` copies of this process."""

    def flush() -> None:
        sys.stdout.flush()
        sys.stderr.flush()

    def run(cluster: core.Cluster) -> bytes:
        os.environ["TOKENIZERS_PARALLELISM"] = "false"  # its threads did not survive the fork
        try:
            return pickle.dumps(body(cluster))
        finally:
            flush()

    flush()
    return [pickle.loads(answer) for answer in core.run_local_ranks(ranks, timeout, run)]


def launch(
    function: Callable[[], Result], ranks: int, *, backend: str = "lambent", timeout: float = 1800
) -> list[Result]:
    """Runs function() on local ranks, with torch.distributed set up, and returns their results.

    Each rank is a fork of this process, with its share of the threads. With NCCL it also gets a
    card, so CUDA must not be in use yet. If one fails, all stop, and one Error names it.
    """

    def run(cluster: core.Cluster) -> Result:
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
        if backend == "nccl":
            devices.take_card(cluster.rank)
            os.environ["GROUP_RANK"] = "0"  # one machine, so groups on the host share memory
        start(backend, dist.FileStore(f"{folder}/store", -1), cluster.rank, ranks, timeout)
        result = function()
        dist.barrier()
        return result

    with tempfile.TemporaryDirectory() as folder:
        return fork(run, ranks, timeout)
