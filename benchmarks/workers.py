"""A contender in processes of its own, which have their own memory, threads and ranks."""

import multiprocessing
import os
import re
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

import torch
from timing import Task, wait_for_the_card


def resident_peak(status: str) -> int:
    """In bytes, from a process's status file."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


def _serve(
    pipe: Connection, prepare: Callable[[], Task], rank: int, ranks: int, folder: str
) -> None:
    if ranks > 1:
        os.environ.update(GLOO_SOCKET_IFNAME="lo", GROUP_RANK="0")
        torch.set_num_threads(max(torch.get_num_threads() // ranks, 1))
        torch.distributed.init_process_group(
            "gloo", f"file://{folder}/store", rank=rank, world_size=ranks
        )
    task = prepare()
    pipe.send(0)
    while pipe.recv():
        task()
        wait_for_the_card()
        pipe.send(torch.cuda.max_memory_allocated())
    os._exit(0)


class Workers:
    """Calling it runs the task that prepare() returned, on each rank. Ranks have Gloo set up."""

    def __init__(self, prepare: Callable[[], Task], ranks: int = 1) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipes: list[Any] = []
        self._processes = []
        self._folder = tempfile.TemporaryDirectory()
        for rank in range(ranks):
            ours, theirs = context.Pipe()
            process = context.Process(
                target=_serve, args=(theirs, prepare, rank, ranks, self._folder.name), daemon=True
            )
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)
        self._gather()

    def _gather(self) -> None:
        self._peak_on_card: int = max(pipe.recv() for pipe in self._pipes)

    def __call__(self) -> None:
        for pipe in self._pipes:
            pipe.send(True)
        self._gather()

    def peak_bytes(self) -> int:
        """The first rank's resident memory, the interpreter and its libraries included.

        On a card, the peak of its tensors.
        """
        if self._peak_on_card:
            return self._peak_on_card
        return resident_peak(Path(f"/proc/{self._processes[0].pid}/status").read_text())

    def disk_bytes(self) -> list[int]:
        """What the first rank has read from disks and written to them."""
        counts = Path(f"/proc/{self._processes[0].pid}/io").read_text()
        return [int(count) for count in re.findall(r"(?m)^(?:read|write)_bytes: (\d+)", counts)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for pipe, process in zip(self._pipes, self._processes, strict=True):
            pipe.send(False)
            process.join()
        self._folder.cleanup()
